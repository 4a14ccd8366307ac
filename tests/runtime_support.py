"""What the runtimes that need a GPU publish of their support, for the operators that exports use.

Sources: docs/operators.md of onnx-tensorrt for TensorRT 10.15; docs/OperatorKernels.md of ONNX Runtime, and
its CUDA provider's upsample.cc and resize_antialias_impl.cu.
"""

import onnx
import onnx_ir as ir

FLOAT, DOUBLE, UINT8, INT32, INT64, BOOL = (
    ir.DataType[name] for name in "FLOAT DOUBLE UINT8 INT32 INT64 BOOL".split()
)
NUMBERS = {FLOAT, INT32, INT64}
ANY = {*NUMBERS, DOUBLE, UINT8, BOOL}


def by_operator(table):
    return {operator: types for operators, types in table.items() for operator in operators.split()}


TENSORRT_TYPES = by_operator(
    {
        "BatchNormalization Clip Conv Erf Exp Gemm HardSigmoid HardSwish LayerNormalization MatMul": {FLOAT},
        "AveragePool MaxPool NonMaxSuppression Reciprocal Resize RoiAlign Round Sigmoid Softmax": {FLOAT},
        "Sqrt Tanh": {FLOAT},
        "Add Div Equal Greater GreaterOrEqual Less Max Min Mul Pad Pow Relu Sub": NUMBERS,
        "ReduceMax ReduceMean ReduceMin ReduceSum ScatterElements TopK": NUMBERS,
        "Cast Concat Constant Expand Gather GatherElements GatherND Identity Reshape": {*NUMBERS, BOOL},
        "Slice Split Squeeze Tile Transpose Unsqueeze Where": {*NUMBERS, BOOL},
        "And Not Or": {BOOL},
    }
)
# An attribute that is not listed has no stated restriction.
TENSORRT_ATTRIBUTES = {
    ("Resize", "antialias"): [0],
    ("Resize", "coordinate_transformation_mode"): ["half_pixel", "pytorch_half_pixel", "asymmetric"],
    ("Resize", "keep_aspect_ratio_policy"): ["stretch"],
    ("Resize", "mode"): ["nearest", "linear"],
    ("AveragePool", "dilations"): [(1, 1)],
    ("MaxPool", "dilations"): [(1, 1)],
    ("TopK", "sorted"): [1],
}
TENSORRT_CONSTANT_AXES = "ReduceMax ReduceMean ReduceMin ReduceSum Squeeze Unsqueeze".split()

CUDA_TYPES = by_operator(
    {
        "AveragePool BatchNormalization Ceil Clip Conv Erf Exp Floor Gemm HardSigmoid": {FLOAT, DOUBLE},
        "LayerNormalization MatMul MaxPool Pad Reciprocal ReduceMean Relu RoiAlign Round": {FLOAT, DOUBLE},
        "Sigmoid Softmax Sqrt Tanh": {FLOAT, DOUBLE},
        "Add Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mod Mul Pow Range": {*NUMBERS, DOUBLE},
        "ReduceMax ReduceMin ReduceSum Sub Tile TopK": {*NUMBERS, DOUBLE},
        "Cast Concat ConstantOfShape Expand Gather GatherElements Identity Loop Reshape": ANY,
        "ScatterElements Shape Slice Split Squeeze Transpose Unsqueeze": ANY,
        "CastLike HardSwish": ANY,  # functions, which ONNX Runtime expands to the operators above
        "GatherND": {FLOAT, DOUBLE, INT64, BOOL},
        "NonZero": ANY - {DOUBLE},
        "Resize": {FLOAT, DOUBLE, INT32, UINT8},
        "And Not Or": {BOOL},
    }
)
# A node without a CUDA kernel runs on the CPU, which is cheap for these.
CUDA_MAY_LEAVE_TO_THE_CPU = "Constant IsNaN NonMaxSuppression ReduceProd Where".split()


def nodes_of(path):
    """Each node, with the type of the data that it works on."""
    model = ir.from_proto(onnx.shape_inference.infer_shapes(onnx.load(path), data_prop=True))
    for node in model.graph.all_nodes():
        is_typed_by_result = node.op_type in ("Constant", "Loop", "Where")
        yield node, (node.outputs if is_typed_by_result else node.inputs)[0].dtype


def constant(value):
    tensor = ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def refused_by_tensorrt(path):
    faults = []
    for node, dtype in nodes_of(path):
        kind = node.op_type
        if dtype not in TENSORRT_TYPES.get(kind, ()):
            faults.append(f"{kind} of {dtype}")
        for name, attribute in node.attributes.items():
            if attribute.value not in TENSORRT_ATTRIBUTES.get((kind, name), [attribute.value]):
                faults.append(f"{kind} with {name}={attribute.value}")
        if kind in TENSORRT_CONSTANT_AXES and any(constant(axes) is None for axes in node.inputs[1:]):
            faults.append(f"{kind} with computed axes")
        if kind == "TopK" and constant(node.inputs[1]) >= 3840:
            faults.append("TopK of too many")
        if kind in ("LayerNormalization", "MaxPool") and len(node.outputs) > 1:
            faults.append(f"{kind} with several results")
    return faults


def refused_by_cuda(path):
    faults = []
    for node, dtype in nodes_of(path):
        kind = node.op_type
        if dtype not in CUDA_TYPES.get(kind, ()) and kind not in CUDA_MAY_LEAVE_TO_THE_CPU:
            faults.append(f"{kind} of {dtype}")
        if kind == "Resize" and node.attributes.get_int("antialias", 0) and not _keeps_its_rows(node):
            faults.append("Resize with antialiasing, of more than the last axis")
    return faults


def _keeps_its_rows(resize):
    """Whether [1, 1, R, W] goes to a size that begins with 1, 1 and that same R."""
    lifted, size = resize.inputs[0].producer(), resize.inputs[3].producer()
    if size.op_type == "Reshape":
        size = size.inputs[0].producer()
    if (lifted.op_type, size.op_type) != ("Unsqueeze", "Concat") or len(size.inputs) != 3:
        return False
    ones, rows, _ = size.inputs
    return constant(ones).tolist() == [1, 1] and rows.producer().inputs[0] is lifted.inputs[0]
