import json

from tensorsight.core import codec
from tensorsight.core.endings import Completed
from tensorsight.core.evidence import Evidence, Node, Value
from tensorsight.core.facts import TensorFacts
from tensorsight.core.source import Span
from tensorsight.core.trace import Trace


def test_a_long_chain_of_shared_nodes_survives_json():
    span, facts = Span("/a.py", 1, 1, 1, 2), TensorFacts((2, None), "float32")
    node = Node("ones", facts, (span,), options={"0": (2, 3)})
    for _ in range(5000):
        node = Node("add", facts, (span,), (node, node), ("0", "1"))
    trace = Trace(Completed(), evidence=Evidence(values=[Value(span, facts, node)]))
    (value,) = codec.decode(Trace, json.loads(json.dumps(codec.encode(trace)))).evidence.values
    chain = list(value.node.ancestry())
    assert (value.span, value.facts, len(chain)) == (span, facts, 5001)
    assert chain[-1].options == {"0": (2, 3)}
