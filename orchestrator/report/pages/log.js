// A log: #L12 is a line, and #test=NAME is where the log tells of a test. With neither, it opens at the first error.

// A runner prints less of the name than the report holds, so ever shorter ends of it are looked for.
function lineOfTest(name) {
  const lines = [...document.querySelectorAll(".block p")];
  const texts = lines.map((line) => line.textContent.slice(line.firstChild.textContent.length));
  const [, path, parameters] = name.match(/^([^[]*)(.*)$/s);
  const parts = path.split(".");
  for (const start of parts.keys()) {
    const wanted = (parts.slice(start).join(".") + parameters).replace(/[^\w\s]/g, "\\$&");
    // pytest's heading above a traceback says more than its line of progress.
    for (const pattern of [new RegExp(`^_+ (.* )?${wanted} _`), new RegExp(`(?<!\\w)${wanted}(?![\\w[/])`)]) {
      const found = texts.findIndex((text) => pattern.test(text));
      if (found >= 0) return lines[found];
    }
  }
  return null;
}

const test = currentView().get("test");
const opening = (test && lineOfTest(test)) || (test || !location.hash ? byId(byId("log").dataset.start) : null);
if (opening) location.replace(`#${opening.id}`);
