// Filters the encounters, and saves and loads the marks. Names from bags are only ever set as text.
"use strict";
const byId = (id) => document.getElementById(id);
const review = JSON.parse(byId("review").textContent); // review.py describes it
const cards = [...byId("encounters").children];
const checkboxes = review.bags.map(() => new Map()); // for each bag, by track id
for (const card of cards) {
  for (const box of card.querySelectorAll("input")) checkboxes[card.dataset.bag].set(Number(box.value), box);
}
let otherBags = []; // loaded marks that belong to another survey; they are saved again with this page's
let unsaved = false;

function showMessage(text) {
  byId("message").textContent = text;
  byId("message").hidden = !text;
}

// Filters

function applyFilters() {
  const bag = byId("bag").value;
  const passes = (value, limit) => limit === "" || Number(value) <= Number(limit);
  for (const card of cards) {
    card.hidden = !(
      (bag === "" || card.dataset.bag === bag) &&
      passes(card.dataset.distance, byId("distance").value) &&
      passes(card.dataset.collision, byId("urgency").value) &&
      (!byId("marked").checked || card.querySelector(":checked"))
    );
  }
  for (const timeline of byId("timelines").children) timeline.hidden = bag !== "" && timeline.dataset.bag !== bag;
  const unknown = cards.filter((card) => !card.dataset.distance).length;
  const hidesUnknown = unknown && (byId("distance").value || byId("urgency").value);
  byId("shown").textContent =
    `${cards.filter((card) => !card.hidden).length} of ${cards.length} shown` +
    (hidesUnknown ? `; the filter also hides ${unknown} whose range is unknown` : "");
}

byId("filters").addEventListener("input", applyFilters);
byId("filters").addEventListener("change", applyFilters);
byId("filters").addEventListener("submit", (event) => event.preventDefault());
byId("order").addEventListener("change", () => {
  const byTime = (a, b) => a.dataset.bag - b.dataset.bag || a.dataset.time - b.dataset.time;
  for (const card of byId("order").value === "time" ? [...cards].sort(byTime) : cards) byId("encounters").append(card);
});
byId("timelines").addEventListener("click", ({ target }) => {
  if (!target.hash || !byId(target.hash.slice(1)).hidden) return;
  byId("distance").value = byId("urgency").value = "";
  byId("marked").checked = false;
  applyFilters();
});

// Pointing at a small image, or reaching it with the keyboard, shows it large in its card.

function preview({ target, type }) {
  const link = target.closest(".frames a, .tracks a");
  if (!link) return;
  const still = link.closest("article").querySelector(".still");
  const shown = type === "mouseover" || type === "focusin" ? link : still;
  still.firstElementChild.src = shown.getAttribute("href");
  if (shown === still) delete still.dataset.label;
  else still.dataset.label = link.dataset.label || link.textContent;
}

for (const type of ["mouseover", "mouseout", "focusin", "focusout"]) byId("encounters").addEventListener(type, preview);

// Marks

const markedTracks = (index) => [...checkboxes[index]].filter(([, box]) => box.checked).map(([track]) => track);
const storageKey = (bag) => `${review.format} ${bag.name} ${bag.tracks_fingerprint}`;

function updateSaveButton() {
  const count = review.bags.reduce((sum, _, index) => sum + markedTracks(index).length, 0);
  byId("save").textContent = count ? `Save marks (${count})` : "Save marks";
  byId("save").disabled = !count;
}

// The browser's storage keeps the marks over a reload. If it is switched off, closing the page asks first.
function remember(index) {
  try {
    localStorage.setItem(storageKey(review.bags[index]), JSON.stringify(markedTracks(index)));
  } catch {
    unsaved = true;
  }
  updateSaveButton();
}

function mark(index, tracks) {
  for (const track of tracks) if (checkboxes[index].has(track)) checkboxes[index].get(track).checked = true;
}

function save() {
  const bags = review.bags.map(({ frames, ...bag }, index) => {
    const tracks = new Set(markedTracks(index));
    return {
      ...bag,
      marks: [...tracks].map((track) => ({ track, verdict: "not a person" })),
      frames: frames.filter((frame) => frame.boxes.some(([track]) => tracks.has(track))),
    };
  });
  const text = JSON.stringify({ ...review, bags: [...bags.filter((bag) => bag.marks.length), ...otherBags] });
  const href = URL.createObjectURL(new Blob([text, "\n"], { type: "application/json" }));
  Object.assign(document.createElement("a"), { href, download: "review.json" }).click();
  unsaved = false;
  showMessage("The marks are in review.json, among your downloads.");
}

async function load(file) {
  const content = JSON.parse(await file.text());
  if (content?.format !== review.format) throw new Error("it is not a review file");
  if (content.format_version !== review.format_version) throw new Error(`it has format version ${content.format_version}`);
  const loaded = content.bags.map((bag) => [bag, bag.marks.map(({ track }) => track)]);
  let [own, foreign] = [0, 0];
  for (const [bag, tracks] of loaded) {
    const index = review.bags.findIndex((other) => storageKey(other) === storageKey(bag));
    if (index < 0) {
      otherBags = [...otherBags.filter((other) => storageKey(other) !== storageKey(bag)), bag];
      foreign += tracks.length;
    } else {
      mark(index, tracks);
      remember(index);
      own += tracks.length;
    }
  }
  applyFilters();
  const rest = foreign ? ` ${foreign} more belong to another survey: they are not shown, but are kept when you save.` : "";
  showMessage(`Marks loaded from ${file.name}: ${own}.${rest}`);
}

byId("encounters").addEventListener("change", ({ target }) => {
  remember(target.closest("article").dataset.bag);
  showMessage("");
});
byId("save").addEventListener("click", save);
byId("load").addEventListener("click", () => byId("file").click());
byId("file").addEventListener("change", async ({ target }) => {
  const [file] = target.files;
  if (file) await load(file).catch((error) => showMessage(`Cannot load ${file.name}: ${error.message}.`));
  target.value = "";
});
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());

// Start

try {
  review.bags.forEach((bag, index) => mark(index, JSON.parse(localStorage.getItem(storageKey(bag))) ?? []));
} catch {
  // The browser's storage is switched off.
}
const localTime = new Intl.DateTimeFormat("sv", { dateStyle: "short", timeStyle: "long" }); // this locale writes ISO dates
for (const time of document.querySelectorAll("time")) time.textContent = localTime.format(new Date(time.dateTime));
applyFilters();
updateSaveButton();
