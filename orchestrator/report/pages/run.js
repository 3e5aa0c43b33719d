// A run's page. Beside its two tables' parts of the view: at=SECTION, an entry=NAME for each open entry, and a flip=ID for
// each other fold that is not as the page began.
let grid = null, kernels = null;
const folds = [...document.querySelectorAll("details")];
const openAtFirst = new Set(folds.filter((fold) => fold.open));
const keyOf = (fold) => (fold.matches(".entry") ? ["entry", fold.dataset.name] : ["flip", fold.id || String(folds.indexOf(fold))]);

async function readData(text) {
  if (text.startsWith("{")) return JSON.parse(text);
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function draw() {
  const view = currentView();
  grid?.draw();
  kernels?.draw();
  for (const fold of folds) {
    const [name, value] = keyOf(fold);
    fold.open = view.getAll(name).includes(value) !== openAtFirst.has(fold);
  }
}

function target() {
  const view = currentView();
  const entry = byId(`entry=${view.getAll("entry").at(-1)}`)?.querySelector("summary");
  const inGrid = ["q", "show", "group", "test"].some((name) => view.has(name));
  const section = view.get("at") ?? (entry ? "details" : inGrid ? "tests" : "");
  return { details: entry, tests: grid?.lastOpened() }[section] ?? byId(`at=${section}`);
}

function changesFor(link) {
  if (link.entry) return { entry: toggled("entry", link.entry, true), at: "details" };
  if (link.group) return { ...UNFILTERED, group: link.group, test: "", rows: "", at: "tests" };
  return link.test ? { test: link.test, at: "tests" } : link;
}

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && grid && !event.target.matches("input") && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    byId("search").focus();
  }
});

for (const fold of folds) {
  fold.querySelector("summary").addEventListener("click", (event) => {
    if (event.target.closest("a")) return;
    const [name, value] = keyOf(fold);
    const section = fold.closest("section").id.slice("at=".length);
    amend({ [name]: toggled(name, value, fold.open === openAtFirst.has(fold)), at: section });
  });
}

// The clipboard is closed to a page that a plain web server sends; selecting the text still helps there.
for (const button of document.querySelectorAll("button.copy")) {
  button.hidden = false;
  button.addEventListener("click", async () => {
    getSelection().selectAllChildren(button.previousSibling);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  });
}

(async () => {
  if (byId("grid")) grid = new Grid(await readData(byId("grid-data").textContent));
  if (byId("kernels")) kernels = new KernelTable(await readData(byId("kernel-data").textContent));
  handleLinks(followAddress(draw, target), changesFor);
  byId("grid")?.setAttribute("aria-busy", false);
})();
