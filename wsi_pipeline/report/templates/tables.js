// Sorts and filters the tables of tables.html. A table's controls are its only state.

const naturally = new Intl.Collator(undefined, { numeric: true }).compare;
const EMPTY = /^(|-|–|na|n\/a|nan|none|null)$/i;
const NUMBER = /^[<>≤≥~=]*\s*([-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)/i;

// The keys of a column as people type it: "1,5", ">90" and "3a" are sorted by their numbers.
function sortKeys(texts) {
  const hasDecimalCommas = texts.some((text) => /\d,(?!\d{3}(\D|$))\d|^-?0,\d/.test(text));
  return texts.map((text) => {
    const found = NUMBER.exec(text.replaceAll(",", hasDecimalCommas ? "." : ""));
    return { text, number: found ? Number(found[1]) : 0, rank: found ? 0 : 1 + EMPTY.test(text) };
  });
}

// In either direction, numbers come before words, and what was not measured comes last.
function sorted(rows, column, sign) {
  const cells = rows.map((row) => row.cells[column]);
  return sortKeys(cells.map((cell) => cell.dataset.value ?? cell.textContent.trim()))
    .map((key, at) => ({ ...key, row: rows[at] }))
    .sort((a, b) => a.rank - b.rank || sign * (a.number - b.number || naturally(a.text, b.text)))
    .map(({ row }) => row);
}

function startsAWord(word, text) {
  for (let at = text.indexOf(word); at >= 0; at = text.indexOf(word, at + 1)) {
    if (!/\p{L}/u.test(text[at - 1] ?? "")) return true;
  }
  return false;
}

for (const section of document.querySelectorAll(".listing")) {
  const body = section.querySelector("tbody");
  const rows = [...body.rows];
  const headers = [...section.querySelectorAll("thead th")];
  const [filter, sort, toCheck] = section.querySelectorAll("[data-view]");
  const texts = rows.map((row) =>
    [...row.cells].map((cell) => cell.textContent.toLowerCase()).join(" ")
  );

  // The sort's value is a column, counted from 1, with a minus for descending.
  sort.oninput = () => {
    const [column, sign] = [Math.abs(sort.value) - 1, Math.sign(sort.value)];
    for (const header of headers) header.removeAttribute("aria-sort");
    headers[column]?.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    body.append(...(sign ? sorted(rows, column, sign) : rows));
  };
  headers.forEach((header, column) => {
    header.querySelector("button").onclick = () => {
      sort.value = Number(sort.value) === column + 1 ? -(column + 1) : column + 1;
      sort.dispatchEvent(new Event("input", { bubbles: true }));
    };
  });

  filter.oninput = () => {
    const words = filter.value.toLowerCase().split(/\s+/);
    rows.forEach((row, at) => {
      const isWanted = !toCheck?.checked || row.classList.contains("to-check");
      row.hidden = !(isWanted && words.every((word) => startsAWord(word, texts[at])));
    });
    const shown = rows.filter((row) => !row.hidden).length;
    const status = section.querySelector("[role=status]");
    status.textContent = shown < rows.length ? `${shown} of ${rows.length}` : "";
  };
  if (toCheck) toCheck.oninput = filter.oninput;
}
