for (const table of document.querySelectorAll("table.sortable")) {
  const headings = [...table.tHead.rows[0].cells];
  headings.forEach((heading, column) => heading.querySelector("button") && heading.addEventListener("click", () => {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of headings) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const body = table.tBodies[0];
    const rows = [...body.rows].map(row => [Number(row.cells[column].dataset.value), row]);
    // A cell without a score is no zero: it comes last in both directions.
    rows.sort(([a], [b]) => isNaN(a) - isNaN(b) || sign * (a - b) || 0);
    body.replaceChildren();
    for (const [, row] of rows) body.append(row);
  }));
}
