"""Export the fine-tuned encoder as an ONNX graph with 8-bit weights and ONNX Runtime's fused operators."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from models.intent.encoder_training import EMBEDDING_LEVELS, Network, quantize_rows
from needstream.intent.encoder import MAX_TOKENS

_FUSED_OPERATORS = {"DynamicQuantizeMatMul", "MultiHeadAttention", "SkipLayerNormalization", "Gelu"}
_WEIGHT_LEVELS = 63  # seven bits: with eight, the sums overflow on processors that lack VNNI


def export_encoder(network: Network, vocabulary: list[str]) -> dict[str, NDArray[np.uint8]]:
    parts = {"graph": _GraphBuilder().build(network), "vocabulary": "\n".join(vocabulary).encode()}
    return {name: np.frombuffer(part, np.uint8) for name, part in parts.items()}


class _GraphBuilder:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def build(self, network: Network) -> bytes:
        states = self._add_embeddings(network.embeddings)
        for layer in network.layers:
            query_states = states
            if layer is network.layers[-1]:
                query_states = self._add_node("Slice", states, np.array([0]), np.array([1]), np.array([1]))
            attention = layer.attention.self
            parts = [(query_states, attention.query), (states, attention.key), (states, attention.value)]
            attended = self._add_node(
                "MultiHeadAttention", *(self._add_dense(*part) for part in parts), num_heads=network.heads
            )
            states = self._add_residual(attended, query_states, layer.attention.output)
            inner = self._add_node("Gelu", self._add_dense(states, layer.intermediate.dense))
            states = self._add_residual(inner, states, layer.output)
        products = self._add_node("MatMul", states, _to_numpy(network.head.weight.T))
        logits = helper.make_tensor_value_info(
            self._add_node("Add", products, _to_numpy(network.head.bias)), TensorProto.FLOAT, None
        )
        tokens = helper.make_tensor_value_info("tokens", TensorProto.INT64, [1, "length"])
        graph = helper.make_graph(self.nodes, "intent", [tokens], [logits], self.constants)
        versions = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        return bytes(helper.make_model(graph, opset_imports=versions, ir_version=9).SerializeToString())

    def _add_embeddings(self, embeddings: Any) -> str:
        table, scales = quantize_rows(_to_numpy(embeddings.word_embeddings.weight), EMBEDDING_LEVELS)
        rows = self._add_node("Cast", self._add_node("Gather", table, "tokens"), to=TensorProto.FLOAT)
        words = self._add_node("Mul", rows, self._add_node("Gather", scales[:, None], "tokens"))
        position_embeddings = (
            embeddings.position_embeddings.weight[None, :MAX_TOKENS] + embeddings.token_type_embeddings.weight[0]
        )
        length = self._add_node("Shape", "tokens", start=1)
        return self._add_layer_norm(
            words,
            self._add_node("Slice", _to_numpy(position_embeddings), np.array([0]), length, np.array([1])),
            embeddings,
        )

    def _add_residual(self, inputs: str, residual: str, block: Any) -> str:
        return self._add_layer_norm(self._add_dense(inputs, block.dense), residual, block)

    def _add_layer_norm(self, first: str, second: str, block: Any) -> str:
        norm = block.LayerNorm
        return self._add_node(
            "SkipLayerNormalization", first, second, _to_numpy(norm.weight), _to_numpy(norm.bias), epsilon=norm.eps
        )

    def _add_dense(self, inputs: str, layer: Any) -> str:
        weights, scales = quantize_rows(_to_numpy(layer.weight), _WEIGHT_LEVELS)
        return self._add_node("DynamicQuantizeMatMul", inputs, weights.T, scales, "", _to_numpy(layer.bias))

    def _add_node(self, operator: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        names = []
        for operand in inputs:
            if not isinstance(operand, str):
                self.constants.append(numpy_helper.from_array(operand, f"constant{len(self.constants)}"))
            names.append(operand if isinstance(operand, str) else self.constants[-1].name)
        output, domain = f"value{len(self.nodes)}", "com.microsoft" if operator in _FUSED_OPERATORS else ""
        self.nodes.append(helper.make_node(operator, names, [output], domain=domain, **attributes))
        return output


def _to_numpy(tensor: Any) -> NDArray[np.float32]:
    return np.asarray(tensor.detach().numpy())
