"""Write a Planetoid set as PyG reads it, with rows normalised: planetoid.py FOLDER NAME OUT.npz."""

import sys

import numpy as np
from torch_geometric.io import read_planetoid_data
from torch_geometric.transforms import NormalizeFeatures


def main() -> None:
    data = NormalizeFeatures()(read_planetoid_data(sys.argv[1], sys.argv[2]))
    np.savez(sys.argv[3], **{key: value.numpy() for key, value in data})


if __name__ == "__main__":
    main()
