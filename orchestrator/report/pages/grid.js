// The grid of tests by entry. Its part of the view: show=FILTER, q=WORDS, group=ID, rows=COUNT, and a test=LABEL for
// each open row.
const FIRST_ROWS = 25;
const MORE_ROWS = 200;
const NAMED_ENTRIES = 12;
const OUTCOMES = {
  p: ["✓", "passed", "good"],
  f: ["✕", "failed", "bad"],
  e: ["!", "errored", "bad"],
  s: ["○", "skipped", "idle"],
  "-": ["·", "absent", "absent"],
};
const FAILING = 1, DIFFERS = 2, ALWAYS_SKIPPED = 4, CHANGED = 8;
const FILTERS = [
  ["", "All", 0],
  ["failing", "Failing", FAILING],
  ["differs", "Differs between entries", DIFFERS],
  ["skipped", "Skipped everywhere", ALWAYS_SKIPPED],
  ["changed", "Changed", CHANGED],
];
const UNFILTERED = { group: "", q: "", show: "" };

class Grid {
  constructor(data) {
    this.data = data;
    this.flags = data.tests.map((_, row) => this.flagsOf(row));
    for (const entry of data.entries) for (const row of entry.changed) this.flags[row] |= CHANGED;
    const rank = (row) => (this.flags[row] & FAILING ? 0 : this.flags[row] & CHANGED ? 1 : 2);
    this.order = [...data.tests.keys()].sort((one, other) => rank(one) - rank(other));
    this.table = byId("grid").querySelector("table");
    this.body = this.table.tBodies[0];
    this.drawHead();
    scrollTogether(this.table);

    for (const [name, title, flag] of FILTERS) {
      const total = this.flags.filter((flags) => (flags & flag) === flag).length;
      const button = element("button", { type: "button", value: name }, title, " ", element("small", {}, number(total)));
      button.addEventListener("click", () => this.narrow(advance, { show: name }));
      byId("filters").append(button);
    }
    byId("search").addEventListener("input", (event) => this.narrow(noteSearch, { q: event.target.value }));
    byId("scope").querySelector("button").addEventListener("click", () => this.narrow(advance, UNFILTERED));
    byId("more").addEventListener("click", () => {
      amend({ rows: String(this.limit + MORE_ROWS), at: "tests" });
      this.draw();
    });
  }

  get limit() {
    return Math.max(FIRST_ROWS, parseInt(currentView().get("rows")) || 0);
  }

  drawHead() {
    const { entries } = this.data;
    const headings = entries.map(({ name }) =>
      element("th", { scope: "col", title: name }, element("a", { href: `#${new URLSearchParams({ entry: name })}` }, name)));
    this.table.tHead.append(element("tr", {}, element("th", { scope: "col" }, "Test"), ...headings));
    this.table.style.setProperty("--columns", entries.length);
    this.table.classList.toggle("crowded", entries.length > 7);
  }

  // A test that an entry lacks is a difference only if the entry ran the rest of its suite.
  flagsOf(row) {
    let seen = "";
    for (const { outcomes, suites } of this.data.entries) {
      const outcome = outcomes[row];
      if (!seen.includes(outcome) && (outcome !== "-" || suites.includes(this.data.suites[row]))) seen += outcome;
    }
    return (/[fe]/.test(seen) ? FAILING : 0) | (seen.length > 1 ? DIFFERS : 0) | (/[pfe]/.test(seen) ? 0 : ALWAYS_SKIPPED);
  }

  narrow(note, changes) {
    note({ ...changes, test: "", rows: "", at: "tests" });
    this.draw();
    noteScroll();
  }

  searchText(row) {
    const messages = new Set(this.data.entries.map(({ details }) => this.data.texts[details[row]?.[0] ?? 0]));
    return searchable([this.data.tests[row], ...messages].join("\n"));
  }

  selection() {
    const view = currentView();
    const [show, , flag] = FILTERS.find(([name]) => name === view.get("show")) ?? FILTERS[0];
    const group = Object.hasOwn(this.data.groups, view.get("group")) ? this.data.groups[view.get("group")] : null;
    const words = wordsOf(view.get("q"));
    if (words.length) this.searchTexts ??= this.data.tests.map((_, row) => this.searchText(row));
    const members = group && new Set(group[1]);
    const rows = this.order.filter((row) =>
      (this.flags[row] & flag) === flag && (!members || members.has(row)) &&
      words.every((word) => this.searchTexts[row].includes(word)));
    return { show, group, rows };
  }

  draw() {
    const opened = currentView().getAll("test").map((label) => this.data.tests.indexOf(label)).filter((row) => row >= 0);
    let { show, group, rows } = this.selection();
    if (!opened.every((row) => rows.includes(row))) { // a test that was asked for outweighs a filter that hides it
      amend(UNFILTERED);
      ({ show, group, rows } = this.selection());
    }
    const first = rows.slice(0, this.limit);
    const visible = [...new Set([...opened.filter((row) => !first.includes(row)), ...first])];
    const query = currentView().get("q") ?? "";

    // Drawing the same rows again would lose the keyboard's place among them.
    const drawing = String([visible, "open", opened]);
    if (drawing !== this.drawn) this.body.replaceChildren(...visible.flatMap((row) => this.testRows(row, opened.includes(row))));
    this.drawn = drawing;
    if (byId("search").value !== query) byId("search").value = query;
    for (const button of byId("filters").children) button.setAttribute("aria-pressed", button.value === show);
    byId("scope").hidden = !group;
    byId("scope").firstChild.textContent = group ? `Only tests with “${group[0]}”` : "";
    byId("shown").textContent = rows.length ? `${number(visible.length)} of ${number(rows.length)} shown` : "No test matches";
    byId("more").hidden = visible.length === rows.length;
  }

  lastOpened() {
    const label = currentView().getAll("test").at(-1);
    return [...this.body.querySelectorAll('[aria-expanded="true"]')].find((button) => button.value === label);
  }

  testRows(row, open) {
    const label = this.data.tests[row];
    const button = element("button", { type: "button", value: label, "aria-expanded": open }, label);
    const reading = unescaped(label) === label ? [] : [element("small", {}, unescaped(label).replace(/^[^[]*\[/, "["))];
    const cells = this.data.entries.map(({ name, outcomes }) => {
      const [symbol, word, tone] = OUTCOMES[outcomes[row]];
      return element("td", { title: `${name}: ${word}` }, element("span", { class: `cell ${tone}`, role: "img", "aria-label": word }, symbol));
    });
    const line = element("tr", { class: "test-row" }, element("th", { scope: "row" }, button, ...reading), ...cells);
    line.addEventListener("click", () => {
      open = !open;
      button.setAttribute("aria-expanded", open);
      if (open) line.after(this.detailRow(row));
      else line.nextSibling.remove();
      this.drawn = null;
      amend({ test: toggled("test", label, open), at: "tests" });
    });
    return open ? [line, this.detailRow(row)] : [line];
  }

  // Entries that said the same thing share one block.
  detailRow(row) {
    const blocks = new Map();
    for (const entry of this.data.entries) {
      const [message, output] = entry.details[row] ?? [0, 0];
      const key = `${"efsp-".indexOf(entry.outcomes[row])} ${message} ${output}`;
      if (!blocks.has(key)) blocks.set(key, { outcome: entry.outcomes[row], message, output, entries: [] });
      blocks.get(key).entries.push(entry);
    }
    const parts = [...blocks.keys()].sort().flatMap((key) => {
      const { outcome, message, output, entries } = blocks.get(key);
      const [symbol, word, tone] = OUTCOMES[outcome];
      const [messageText, outputText] = [this.data.texts[message], this.data.texts[output]];
      const places = entries.length > NAMED_ENTRIES && !"fe".includes(outcome)
        ? [` on ${entries.length} entries`]
        : entries.flatMap((entry, position) => [position ? "; " : " on ", ...this.place(entry, row)]);
      return [
        element("p", {}, element("b", { class: `ink ${tone}` }, `${symbol} ${word}`), ...places),
        ...(outputText.startsWith(messageText) ? [] : [element("p", { class: "mono lines" }, messageText)]),
        ...(outputText ? [element("pre", { tabindex: 0 }, outputText)] : []),
      ];
    });
    return element("tr", { class: "detail" }, element("td", { colspan: this.data.entries.length + 1 }, ...parts));
  }

  // An entry's name with the test's time, and for a broken test the links to its suite's logs and kept files.
  place({ name, outcomes, milliseconds, links }, row) {
    if ("s-".includes(outcomes[row])) return [name];
    const suite = this.data.suiteNames[this.data.suites[row]];
    const test = `#${new URLSearchParams({ test: this.data.tests[row].slice(suite ? `${suite}: `.length : 0) })}`;
    const [logs, files] = (outcomes[row] !== "p" && links[this.data.suites[row]]) || [{}, {}];
    const anchors = [
      ...Object.entries(logs).map(([title, page]) => element("a", { href: page + test }, title)),
      ...Object.entries(files).map(([title, href]) => element("a", { href, download: "" }, title)),
    ];
    return [`${name} (${milliseconds[row] / 1000} s)`, ...anchors.flatMap((anchor) => [" · ", anchor])];
  }
}
