vertices: {user: , item: }
edges:
  pays: {file: pays.csv, from: user, to: item, time-column: when, feature-columns: [amount], label-column: fraud}
