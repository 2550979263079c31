const form = document.getElementById("filters");
const sections = [...document.querySelectorAll("section")];
const texts = sections.map((section) => section.textContent.toLowerCase());

function filter() {
  const words = form.elements.search.value.toLowerCase().split(/\s+/);
  const kinds = new Set(new FormData(form).getAll("kind"));
  sections.forEach((section, index) => {
    const calm = form.elements.trouble.checked && !section.classList.contains("trouble");
    section.hidden = calm || !words.every((word) => texts[index].includes(word));
  });
  for (const row of document.querySelectorAll("[data-kind]")) {
    row.hidden = !kinds.has(row.dataset.kind);
  }
  const shown = sections.filter((section) => !section.hidden).length;
  form.elements.shown.value = `${shown} of ${sections.length} ladders`;
}

form.addEventListener("input", filter);
form.addEventListener("submit", (event) => event.preventDefault());
filter();
