// The view of a page lives in its address, so that it survives a reload and the back button, and can be sent.
function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// The present address with some values changed. A list gives a name several values, and an empty value removes it.
function address(changes) {
  const view = currentView();
  for (const [name, values] of Object.entries(changes)) {
    view.delete(name);
    for (const value of [values].flat()) if (value) view.append(name, value);
  }
  return `#${view}`;
}

const toggled = (name, value, on) => [...currentView().getAll(name).filter((other) => other !== value), on && value];
const amend = (changes) => history.replaceState(history.state, "", address(changes));
const noteScroll = () => history.replaceState({ ...history.state, y: scrollY }, "");

// Makes a view that the back button returns from.
function advance(changes, state = {}) {
  noteScroll();
  history.pushState(state, "", address(changes));
}

// One search is one step back, however many keys it took.
function noteSearch(changes) {
  if (history.state?.searching) amend(changes);
  else advance(changes, { searching: true, y: scrollY });
}

// pytest writes what is not ASCII in a test's parameters as escapes: \u7c97, \xe9 or \U0001f600.
const unescaped = (text) => text.replace(/\\+(?:u([\da-f]{4})|x([\da-f]{2})|U(000[\da-f]{5}))/g,
  (_, ...digits) => String.fromCodePoint(parseInt(digits.find(Boolean), 16)));
const searchable = (text) => (text.includes("\\") ? `${text}\n${unescaped(text)}` : text).toLowerCase();
const wordsOf = (text) => (text ?? "").toLowerCase().split(/\s+/).filter(Boolean);

// `draw` makes the page agree with the address, and `target` gives the element that the address leads to.
function followAddress(draw, target) {
  const follow = () => {
    draw();
    if (history.state?.y !== undefined) return scrollTo(0, history.state.y);
    const place = target();
    place?.scrollIntoView({ block: place.matches("button") ? "center" : "start" });
    if (place?.matches("section")) place.tabIndex = -1;
    place?.focus({ preventScroll: true });
  };
  history.scrollRestoration = "manual";
  addEventListener("scrollend", noteScroll);
  addEventListener("popstate", follow);
  // A browser that comes back to a page fills its search box again by itself, after the script has run.
  addEventListener("pageshow", () => setTimeout(draw));
  follow();
  return follow;
}

// A link within the page changes its own part of the view. `changesFor` says what else must change with it.
function handleLinks(follow, changesFor) {
  document.addEventListener("click", (event) => {
    const link = event.target.closest('a[href^="#"]');
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    advance(changesFor(Object.fromEntries(new URLSearchParams(link.getAttribute("href").slice(1)))));
    follow();
  });
}

// In a table that may be both longer and wider than the screen, the head sticks to the top and scrolls by itself.
function scrollTogether(table) {
  const parts = [table.tHead, table.tBodies[0]];
  for (const [part, other] of [parts, parts.toReversed()]) {
    part.addEventListener("scroll", () => {
      if (Math.abs(other.scrollLeft - part.scrollLeft) >= 1) other.scrollLeft = part.scrollLeft;
    });
  }
}
