"""Has NVRTC compile many elementwise operators, less their guards, for the price of one kernel."""

import re
from dataclasses import replace

from gpu_tensor import dtypes
from gpu_tensor.backends.cuda.planners import map
from tests.kernels.sass import inspect


def compiled_together(operators, dtype):
    lines = [f'#include "{name}"' for name in map.FILES + map.COMPLEX_FILES * dtype.is_complex]
    lines += [f'extern "C" __global__ void every({dtype.c_name}* z) {{']
    for number, operator in enumerate(operators):
        count = "abcdef".index(max(re.findall(r"\b[a-f]\b", operator.c))) + 1
        element = dtype if dtypes.Kind.COMPLEX in operator.kinds else dtype.to_real()
        types = (dtypes.bool_,) * operator.conditions + (element,) * (count - operator.conditions)
        operands = ", ".join(f"z[{number + each}]" for each in range(count))
        value = f"{map._function(replace(operator, guard=None), types).text}({operands})"
        lines.append(f"  z[{number}] = convert<{dtype.c_name}>({value});")
    return inspect("\n".join([*lines, "}\n"]), "sm_90")
