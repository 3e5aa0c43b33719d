// The table of changed kernels. Its part of the view: kq=WORDS, sort=COLUMN or sort=-COLUMN, kernels=all, and a
// kernel=KEY for each open row.
const FIRST_KERNELS = 20;

function compareOrders(one, other) {
  const position = one.findIndex((value, index) => value !== other[index]);
  return position < 0 ? 0 : one[position] < other[position] ? -1 : 1;
}

class KernelTable {
  constructor({ columns, rows }) {
    this.columns = columns;
    this.rows = rows;
    this.table = byId("kernels").querySelector("table");
    const headings = columns.map((column) => {
      const button = element("button", { type: "button" }, column);
      button.addEventListener("click", () =>
        this.change(advance, { sort: currentView().get("sort") === column ? `-${column}` : column }));
      return element("th", { scope: "col" }, button);
    });
    this.table.tHead.append(element("tr", {}, ...headings));
    scrollTogether(this.table);
    byId("kernel-search").addEventListener("input", (event) => this.change(noteSearch, { kq: event.target.value }));
    byId("all-kernels").addEventListener("click", () => this.change(amend, { kernels: "all" }));
  }

  change(note, changes) {
    note({ ...changes, at: "binaries" });
    this.draw();
    noteScroll();
  }

  // The rows that the view asks for, each with those of its details that match.
  selection(view) {
    const words = wordsOf(view.get("kq"));
    const matches = (row) => {
      row.text ??= [row.cells, row.facts, row.entries, row.files].join("\n").toLowerCase();
      return words.every((word) => row.text.includes(word));
    };
    const sort = view.get("sort") ?? "";
    const [column, sign] = [this.columns.indexOf(sort.replace(/^-/, "")), sort.startsWith("-") ? -1 : 1];
    const sorted = (rows) => (column < 0 ? rows : rows.toSorted((a, b) => sign * compareOrders(a.order[column], b.order[column])));
    for (const [index, heading] of [...this.table.tHead.rows[0].cells].entries()) {
      heading.ariaSort = index !== column ? null : sign > 0 ? "descending" : "ascending";
    }
    return sorted(this.rows)
      .map((row) => ({ row, details: sorted(row.details.filter(matches)) }))
      .filter(({ details }) => details.length);
  }

  draw() {
    const view = currentView();
    const chosen = this.selection(view);
    const visible = view.has("kernels") ? chosen : chosen.slice(0, FIRST_KERNELS);
    const opened = view.getAll("kernel");
    this.table.tBodies[0].replaceChildren(...visible.flatMap(({ row, details }) => this.kernelRows(row, details, opened.includes(row.key))));
    if (byId("kernel-search").value !== (view.get("kq") ?? "")) byId("kernel-search").value = view.get("kq") ?? "";
    byId("kernels-shown").textContent = chosen.length ? `${number(visible.length)} of ${number(chosen.length)} shown` : "No kernel matches";
    byId("all-kernels").hidden = visible.length === chosen.length;
  }

  kernelRows(row, details, open) {
    const button = element("button", { type: "button", "aria-expanded": open }, row.cells[0]);
    const line = this.line(row, "kernel-row", button);
    const detailLines = () => details.map((detail) => {
      const facts = [...detail.facts, detail.entries.join(", "), detail.files.join(", ")];
      return this.line(detail, "instance", element("span", { class: "mono" }, detail.cells[0]), element("small", {}, facts.join(" · ")));
    });
    let shown = open ? detailLines() : [];
    line.addEventListener("click", () => {
      for (const each of shown) each.remove();
      shown = shown.length ? [] : detailLines();
      line.after(...shown);
      button.setAttribute("aria-expanded", shown.length > 0);
      amend({ kernel: toggled("kernel", row.key, shown.length > 0), at: "binaries" });
    });
    return [line, ...shown];
  }

  line({ cells, worse }, kind, ...name) {
    const tone = (text, index) => (index === 1 ? (worse ? "ink bad" : "") : text.includes("→") ? "moved" : "dim");
    const figures = cells.slice(1).map((text, index) => element("td", { class: tone(text, index) }, text));
    return element("tr", { class: kind }, element("th", { scope: "row" }, ...name), ...figures);
  }
}
