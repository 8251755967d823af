"""The ONNX that Unity's inference packages read."""

OPSETS = range(7, 16)
"""What every Sentis documents. ML-Agents itself writes 9."""

_COMMON = """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast
    Ceil Clip Concat Constant ConstantOfShape Conv ConvTranspose Cos Cosh DepthToSpace Div Dropout
    Elu Equal Exp Expand Flatten Floor Gather Gemm GlobalAveragePool GlobalMaxPool Greater Identity
    InstanceNormalization LeakyRelu Less Log LogSoftmax LRN LSTM MatMul Max MaxPool Mean Min Mul
    Multinomial Neg Not OneHot Or Pad Pow PRelu RandomNormal RandomNormalLike RandomUniform
    RandomUniformLike Reciprocal ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Relu Reshape
    Resize Selu Shape Sigmoid Sin Sinh Slice Softmax SpaceToDepth Sqrt Squeeze Sub Sum Tan Tanh TopK
    Transpose Unsqueeze Upsample Where Xor
"""
_LATER = """
    Bernoulli CastLike Celu Compress CumSum Einsum Erf GatherElements GatherND GreaterOrEqual
    GridSample Hardmax HardSigmoid HardSwish IsInf IsNaN LayerNormalization LessOrEqual Mod
    NonMaxSuppression NonZero Range ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare
    RoiAlign Round Scatter ScatterElements ScatterND Shrink Sign Size Softplus Softsign Split
    ThresholdedRelu Tile Trilu
"""

BARRACUDA = frozenset(_COMMON.split())
"""What Barracuda imports, less its late additions. Version-3 models came with Barracuda 2.0."""

SENTIS = BARRACUDA | frozenset(_LATER.split())
"""The operators in the manual of Sentis, which is also called Inference Engine."""
