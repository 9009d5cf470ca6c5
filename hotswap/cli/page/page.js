// Sorts, filters and pages the table. Only one page of rows is ever in the document, so that it opens quickly
// however many kernels there are. Whatever comes from the input is set as text, never as markup.
"use strict";

const PAGE_SIZE = 20;
const byId = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en");

const { length, columns, symbols } = JSON.parse(byId("data").textContent);
const kernels = Array.from({ length }, () => ({ symbol: "" }));
for (const [field, { values, picks }] of Object.entries(columns)) {
  picks.forEach((pick, at) => (kernels[at][field] = values[pick]));
}
const headers = [...document.querySelectorAll("#table th[data-key]")];
const collator = new Intl.Collator("en", { numeric: true });

// A span is [low, high], or null for a kernel that is left alone.
const bySpan = (a, b) => (a && b ? a[1] - b[1] || a[0] - b[0] : Boolean(a) - Boolean(b));
const ORDERS = {
  name: (a, b) => collator.compare(a.name, b.name),
  slowdown: (a, b) => bySpan(a.slowdown, b.slowdown),
  before: (a, b) => bySpan(a.before, b.before),
  after: (a, b) => bySpan(a.after, b.after),
  rules: (a, b) => collator.compare(a.rules.join(), b.rules.join()),
};
const KINDS = {
  all: () => true,
  slower: (kernel) => kernel.is_slower,
  loop: (kernel) => kernel.is_slower && kernel.has_loop,
  occupancy: (kernel) => kernel.loses_occupancy,
  rounding: (kernel) => kernel.changes_rounding,
};

let sorted = kernels;
let matching = kernels;
let first = 0;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function cyclesCell(label, span) {
  const cell = element("td", { className: "number" }, [...new Set(span)].map(count).join("–"));
  cell.dataset.label = label;
  return cell;
}

function tableRow(kernel) {
  const name = kernel.anchor ? element("a", { href: `#${kernel.anchor}` }) : element("span", {});
  Object.assign(name, { className: "name", textContent: kernel.name, title: kernel.name });
  name.addEventListener("pointerenter", () => (name.title = kernel.symbol || kernel.name));
  const shape = kernel.before && !kernel.has_loop ? "no loop" : "";
  return element(
    "tr",
    {},
    element("th", { scope: "row" }, name, element("small", {}, kernel.place)),
    element("td", { className: "number slowdown" }, kernel.label, element("small", {}, shape)),
    cyclesCell("before", kernel.before),
    cyclesCell("after", kernel.after),
    element("td", {}, kernel.rules.join(", "), ...kernel.effects.map((effect) => element("small", {}, effect))),
  );
}

function show(from) {
  first = from;
  const page = matching.slice(first, first + PAGE_SIZE);
  const end = first + page.length;
  byId("rows").replaceChildren(...page.map(tableRow));
  byId("status").textContent = page.length
    ? `${count(first + 1)}–${count(end)} of ${count(matching.length)}`
    : "No kernel matches.";
  // A button that is really disabled would drop the keyboard's focus.
  byId("previous").ariaDisabled = first === 0;
  byId("next").ariaDisabled = end === matching.length;
}

function filter() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const rule = byId("rule").value;
  const isOfKind = KINDS[byId("kind").value];
  const hasWords = (kernel) => {
    kernel.text ??= [kernel.name, kernel.symbol, kernel.place, ...kernel.rules].join(" ").toLowerCase();
    return words.every((word) => kernel.text.includes(word));
  };
  matching = sorted.filter(
    (kernel) => isOfKind(kernel) && (!rule || kernel.rules.includes(rule)) && (!words.length || hasWords(kernel)),
  );
  show(0);
}

// A column sorts its usual way, then the other way, and then gives the ranking back.
function sortBy(header) {
  const usual = header.classList.contains("number") ? "descending" : "ascending";
  const other = usual === "ascending" ? "descending" : "ascending";
  const direction = header.ariaSort === usual ? other : header.ariaSort === other ? null : usual;
  for (const each of headers) each.ariaSort = each === header ? direction : null;
  const order = ORDERS[header.dataset.key];
  const sign = direction === "ascending" ? 1 : -1;
  sorted = direction ? [...kernels].sort((a, b) => sign * order(a, b)) : kernels;
  filter();
}

async function unpackSymbols() {
  const packed = Uint8Array.from(atob(symbols), (letter) => letter.charCodeAt(0));
  const stream = new Response(packed).body.pipeThrough(new DecompressionStream("deflate"));
  const lines = (await new Response(stream).text()).split("\n");
  kernels.forEach((kernel, at) => Object.assign(kernel, { symbol: lines[at], text: null }));
  if (byId("search").value) filter();
}

function openLoop(hash) {
  const loop = byId(hash.slice(1));
  if (loop?.matches("details")) loop.open = true;
}

for (const header of headers) header.querySelector("button").addEventListener("click", () => sortBy(header));
byId("search").addEventListener("input", filter);
for (const id of ["rule", "kind"]) byId(id).addEventListener("change", filter);
byId("previous").addEventListener("click", () => show(Math.max(0, first - PAGE_SIZE)));
byId("next").addEventListener("click", () => {
  if (first + PAGE_SIZE < matching.length) show(first + PAGE_SIZE);
});
document.addEventListener("click", (event) => openLoop(event.target.closest("a")?.hash ?? ""));
// A browser gives the filters their values back when it returns to the page.
window.addEventListener("pageshow", filter);

byId("browser").hidden = false;
openLoop(location.hash);
unpackSymbols();
