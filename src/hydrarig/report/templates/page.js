"use strict";
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children); // strings become text, never markup
  return made;
}

function popUp(...children) {
  const dialog = document.querySelector("dialog");
  dialog.lastChild.replaceChildren(...children);
  dialog.showModal();
}

all(".tabs button").forEach((tab, chosen, tabs) => {
  tab.onclick = () => all(".comparison").forEach((section, index) => {
    section.hidden = index !== chosen;
    tabs[index].setAttribute("aria-pressed", index === chosen);
  });
});

// Numbers come before text, and empty cells last, in either direction.
const collator = new Intl.Collator(undefined, { numeric: true });
for (const button of all(".sortable th button")) {
  button.onclick = () => {
    const heading = button.parentNode, body = heading.closest("table").tBodies[0];
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const keyed = [...body.rows].map(row => {
      const cell = row.cells[heading.cellIndex];
      const text = (cell.dataset.value ?? cell.textContent).trim();
      return { row, text, kind: text === "" ? 2 : isNaN(text) ? 1 : 0 };
    });
    keyed.sort((a, b) =>
      a.kind - b.kind || sign * (a.kind ? collator.compare(a.text, b.text) : a.text - b.text));
    body.replaceChildren();
    for (const { row } of keyed) body.append(row);
  };
}

// A word such as seed=1 matches that column exactly; any other word matches anywhere in a row.
const runs = document.querySelector("#runs"), filter = runs.querySelector("input");
const columns = all("th", runs).map(heading => heading.textContent);
filter.hidden = false;
filter.oninput = () => {
  const tests = filter.value.split(/\s+/).map(word => {
    const [name, ...rest] = word.split("="), column = columns.indexOf(name);
    return column >= 0 && rest.length
      ? row => rest.join("=").split(",").includes(row.cells[column].textContent.trim())
      : row => row.textContent.includes(word);
  });
  const rows = all("tbody tr", runs);
  let matches = 0;
  for (const row of rows) row.hidden = !tests.every(test => test(row)) || ++matches > runs.dataset.most;
  runs.querySelector("output").value = `${Math.min(matches, runs.dataset.most)} of ${matches} shown.`;
};
runs.querySelector("thead").onclick = filter.oninput; // sorting changes which rows come first
filter.oninput();

const results = JSON.parse(document.querySelector("#results").textContent);
runs.querySelector("tbody").onclick = ({ target }) => {
  if (!target.matches(".id")) return;
  const row = target.closest("tr");
  popUp(
    element("h3", "Run it with today's code"),
    element("p", row.querySelector("code").cloneNode(true)),
    element("h3", "Run it from its stored source, and compare the bytes"),
    element("p", element("code", `hydrarig reproduce ${target.textContent}`)),
    ...row.dataset.refs.split(" ").reverse().flatMap(ref => {
      const [stage, key] = ref.split("/");
      const items = (results[ref] ?? []).map(pair =>
        element("li", ...pair.map(text => element("span", text))));
      const note = key.slice(0, 16) + (ref in results ? "" : ", not finished");
      return [element("h3", stage, element("small", note)), element("ul", ...items)];
    }),
  );
};

for (const picture of all(".shelf img")) {
  picture.onclick = () => popUp(element("h3", picture.alt), picture.cloneNode());
}

for (const entry of all(".legend span")) {
  const lines = all("g", entry.closest(".curves"));
  entry.onmouseenter = entry.onfocus = () =>
    lines.forEach(line => line.classList.toggle("dimmed", !line.matches(`.${entry.className}`)));
  entry.onmouseleave = entry.onblur = () => lines.forEach(line => line.classList.remove("dimmed"));
}
