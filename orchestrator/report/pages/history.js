// The history: #q=WORDS&at=SECTION. The search narrows every table to the rows that hold its words.
const search = byId("search");

function narrow() {
  const query = currentView().get("q") ?? "";
  const words = wordsOf(query);
  if (search.value !== query) search.value = query;
  for (const row of document.querySelectorAll("[data-search]")) {
    const text = searchable(row.dataset.search);
    row.hidden = !words.every((word) => text.includes(word));
  }
}

search.addEventListener("input", () => {
  noteSearch({ q: search.value, at: "" });
  narrow();
});
handleLinks(followAddress(narrow, () => byId(currentView().get("at") ?? location.hash.slice(1))), (target) => target);

// The newest run is on the right.
const runs = document.querySelector(".runs");
scrollTogether(runs);
runs.tHead.scrollLeft = runs.tBodies[0].scrollLeft = runs.tBodies[0].scrollWidth;
