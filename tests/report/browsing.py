def visit(page, address):
    page.goto(address)
    wait_for_grid(page)


def wait_for_grid(page):
    page.wait_for_selector("#grid[aria-busy=false]")


def rows(page):
    return page.locator(".test-row button")
