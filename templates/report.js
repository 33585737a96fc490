"use strict";
const BRANDS = new Set(["nvidia", "geforce", "tesla", "grid", "generation", "gpu", "r", "tm"]);
const MOST_NAMED = 5;

function words(text) {
  const plain = text.replaceAll("\u2122", " ").normalize("NFKC").toLowerCase();
  return (plain.match(/[\p{L}\p{N}]+/gu) ?? []).filter((word) => !BRANDS.has(word));
}

// A whole name wins; then a part of a name; then a name followed by its board, as in "A100-SXM4-80GB".
function findProducts(query, products) {
  const typed = words(query);
  const named = (length) => products.filter(({ keys }) => keys.includes(typed.slice(0, length).join("")));
  const partly = products.filter(({ keys }) => keys.some((key) => key.includes(typed.join(""))));
  const withBoard = typed.map((_, index) => named(typed.length - index));
  return [named(typed.length), partly, ...withBoard].find((found) => found.length) ?? [];
}

function findRows(query, rows) {
  const typed = query.normalize("NFKC").trim().toLowerCase();
  const number = typed.match(/^(?:sm|compute|cc)?[ _]?(\d\d?)\.?(\d)$/);
  const capability = number && `${number[1]}.${number[2]}`;
  return rows.filter(({ dataset }) => dataset.capability === capability || dataset.family.toLowerCase() === typed);
}

function verdict(name, row) {
  const count = (...levels) => [...row.cells].filter((cell) => levels.includes(cell.className)).length;
  const [runs, jit, all] = [count("exact", "compatible", "jit"), count("jit"), row.cells.length - 1];
  if (!runs) return `No: nothing here runs on ${name}.`;
  const how = jit === runs ? ", from PTX" : jit ? `, ${jit} of them from PTX` : "";
  if (runs < all) return `Partly: ${runs} of the ${all} targets ${runs > 1 ? "run" : "runs"} on ${name}${how}.`;
  return `Yes: ${all > 1 ? "every" : "the"} target runs on ${name}${how}.`;
}

function answer(rows, products) {
  if (!rows.length) {
    return "No such GPU is in the catalog. Try its capability, from: nvidia-smi --query-gpu=compute_cap --format=csv";
  }
  if (rows.length > 1) return `${rows.length} kinds of GPU match.`;
  const { capability } = rows[0].dataset;
  const names = products.length <= MOST_NAMED ? products.map(({ element }) => element.textContent).join(" or ") : "";
  if (!capability) return verdict("a future GPU", rows[0]);
  return verdict(names ? `${names} (${capability})` : `capability ${capability}`, rows[0]);
}

for (const section of document.querySelectorAll(".gpus")) {
  const rows = [...section.querySelectorAll("tbody tr")];
  const products = [...section.querySelectorAll(".product")].map((element) => ({
    element,
    keys: [element.textContent, ...JSON.parse(element.dataset.aliases)].map((name) => words(name).join("")),
  }));
  const input = section.querySelector(".search input");
  section.querySelector(".search").hidden = false;
  input.addEventListener("input", () => {
    const searching = words(input.value).length > 0;
    const whole = searching ? findRows(input.value, rows) : rows;
    const found = whole.length ? [] : findProducts(input.value, products);
    const shown = rows.filter((row) => whole.includes(row) || found.some(({ element }) => row.contains(element)));
    section.classList.toggle("searching", searching);
    for (const row of rows) row.hidden = !shown.includes(row);
    for (const product of products) product.element.classList.toggle("found", found.includes(product));
    section.querySelector(".answer").textContent = searching ? answer(shown, found) : "";
  });
}
