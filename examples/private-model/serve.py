"""Ranks texts by how close they are in meaning to a query, over attested TLS.

Usage: serve.py FOLDER PORT. FOLDER holds a sentence-transformers model of the BERT family, such as all-MiniLM-L6-v2.
"""

import json
import re
import ssl
import sys
import unicodedata
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]

MAX_TOKENS = 256
MAX_WORD = 100
MAX_REQUEST = 65536


def read_weights(path: Path) -> dict[str, Array]:
    """A safetensors file is the length of a JSON table, that table, and then the arrays."""
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    weights = {}
    for name, entry in json.loads(data[8:start]).items():
        if entry.get("dtype") == "F32":
            first, end = entry["data_offsets"]
            weights[name] = np.frombuffer(data, np.float32, (end - first) // 4, start + first).reshape(entry["shape"])
    return weights


class Model:
    def __init__(self, folder: Path) -> None:
        self.weights = read_weights(folder / "model.safetensors")
        self.config = json.loads((folder / "config.json").read_bytes())
        pieces = (folder / "vocab.txt").read_text("utf-8").split("\n")
        self.vocabulary = {piece: number for number, piece in enumerate(pieces)}

    def pieces(self, word: str) -> list[str]:
        """WordPiece takes the longest known piece each time."""
        found: list[str] = []
        while word:
            mark = "##" if found else ""
            length = next((n for n in range(min(len(word), MAX_WORD), 0, -1) if mark + word[:n] in self.vocabulary), 0)
            if length == 0:
                return ["[UNK]"]
            found.append(mark + word[:length])
            word = word[length:]
        return found

    def tokens(self, text: str) -> list[int]:
        plain = "".join(letter for letter in unicodedata.normalize("NFD", text.lower()) if not unicodedata.combining(letter))
        pieces = [piece for word in re.findall(r"[^\W_]+|\S", plain) for piece in self.pieces(word)]
        return [self.vocabulary[piece] for piece in ["[CLS]", *pieces[: MAX_TOKENS - 2], "[SEP]"]]

    def linear(self, name: str, x: Array) -> Array:
        return np.asarray(x @ self.weights[f"{name}.weight"].T + self.weights[f"{name}.bias"])

    def norm(self, name: str, x: Array) -> Array:
        scaled = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + self.config["layer_norm_eps"])
        return np.asarray(scaled * self.weights[f"{name}.LayerNorm.weight"] + self.weights[f"{name}.LayerNorm.bias"])

    def layer(self, name: str, x: Array) -> Array:
        query, key, value = (
            self.linear(f"{name}.attention.self.{part}", x).reshape(len(x), self.config["num_attention_heads"], -1).swapaxes(0, 1)
            for part in ("query", "key", "value")
        )
        scores = query @ key.swapaxes(1, 2) / query.shape[-1] ** 0.5
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        attended = (shares / shares.sum(-1, keepdims=True) @ value).swapaxes(0, 1).reshape(x.shape)
        x = self.norm(f"{name}.attention.output", x + self.linear(f"{name}.attention.output.dense", attended))
        inner = self.linear(f"{name}.intermediate.dense", x)
        # NumPy has no erf, so this is the usual approximation of GELU.
        inner = 0.5 * inner * (1 + np.tanh((2 / np.pi) ** 0.5 * (inner + 0.044715 * inner**3)))
        return self.norm(f"{name}.output", x + self.linear(f"{name}.output.dense", inner))

    def embed(self, text: str) -> Array:
        tokens = self.tokens(text)
        words, places, kinds = (self.weights[f"embeddings.{part}_embeddings.weight"] for part in ("word", "position", "token_type"))
        x = self.norm("embeddings", words[tokens] + places[: len(tokens)] + kinds[0])
        for number in range(self.config["num_hidden_layers"]):
            x = self.layer(f"encoder.layer.{number}", x)
        mean = x.mean(0)
        return np.asarray(mean / np.linalg.norm(mean))

    def rank(self, query: str, texts: list[str]) -> list[dict[str, object]]:
        wanted = self.embed(query)
        scored = sorted(((float(wanted @ self.embed(text)), text) for text in texts), reverse=True)
        return [{"text": text, "score": round(score, 3)} for score, text in scored]


def serve(model: Model, port: int) -> None:
    class Handler(BaseHTTPRequestHandler):
        timeout = 30

        def do_POST(self) -> None:
            try:
                length = int(self.headers["Content-Length"])
                if not 0 < length <= MAX_REQUEST:
                    raise ValueError(length)
                answer = json.dumps(model.rank(**json.loads(self.rfile.read(length)))).encode() + b"\n"
            except (AttributeError, TypeError, ValueError):
                self.send_error(400, explain=f"Send up to {MAX_REQUEST} bytes of JSON, with a query and a list of texts")
                return
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

        def log_message(self, format: str, *args: object) -> None:
            """Standard error is the host's to read."""

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("/dev/tls/certificate.pem", "/dev/tls/key.pem")
    server = ThreadingHTTPServer(("", port), Handler)
    server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    server.serve_forever()


if __name__ == "__main__":
    serve(Model(Path(sys.argv[1])), int(sys.argv[2]))
