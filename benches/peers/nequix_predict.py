"""Write what Nequix's own package predicts, as in tests/geometry/crystals.xyz: nequix_predict.py MODEL IN OUT."""

import sys
import time

import ase.io
from ase.calculators.singlepoint import SinglePointCalculator
from nequix.calculator import NequixCalculator

calculator = NequixCalculator(model_path=sys.argv[1], backend="jax", use_kernel=False)
frames = ase.io.read(sys.argv[2], ":")
for atoms in frames:
    atoms.calc, start, used = calculator, time.perf_counter(), time.process_time()
    found = {"energy": atoms.get_potential_energy(), "forces": atoms.get_forces(), "stress": atoms.get_stress()}
    print(f"{len(atoms)} atoms: {time.perf_counter() - start:.2f} s, {time.process_time() - used:.2f} s of CPU")
    atoms.calc = SinglePointCalculator(atoms, **found)
ase.io.write(sys.argv[3], frames)
