vertices:
  atom: {file: atoms.csv, graph-column: molecule}
edges:
  bond: {file: bonds.csv, graph-column: molecule, feature-columns: [length]}
graphs: {file: molecules.csv}
