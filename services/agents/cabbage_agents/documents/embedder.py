"""Sentence embeddings from an ONNX model."""

import json
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cabbage_agents.documents.index_file import EmbedderSpec
from cabbage_agents.documents.model_files import LENGTHS, POOLING, TOKENIZER, find_model, weights_in
from cabbage_agents.documents.splitting import Window
from cabbage_infra.errors import InputError, ServiceError

Vector = NDArray[np.float32]

# What the default model was tuned for, and about as much as one piece of evidence should hold.
_MAX_TOKENS = 256
_MAX_THREADS = 16


class Embedder:
    """Safe to share between threads."""

    def __init__(self, model: str | EmbedderSpec, env: Mapping[str, str]) -> None:
        """Load a model by name, or exactly the one that an index was made with."""
        if isinstance(model, str):
            folder, revision = find_model(model, None, env)
            self.spec = _described(model, revision, folder)
        else:
            folder, self.spec = find_model(model.name, model.revision, env)[0], model
        try:
            self._load(folder)
        except (ImportError, AttributeError, TypeError) as error:  # No file's content causes these.
            raise ServiceError(
                f"This release can't use the installed {_libraries()} ({_brief(error)}). Install cabbage "
                "again with pip, which picks versions that fit, and keep the model's files."
            ) from None
        except Exception as error:  # Both libraries raise plain Exceptions.
            raise _unusable(folder, error) from None
        try:
            self.embed("A trial.")
        except Exception as error:
            raise _unusable(folder, error) from None

    @property
    def window(self) -> Window:
        room = self.spec.tokens - self._whole.num_special_tokens_to_add(False)
        return Window(room, lambda text: len(self._whole.encode(text, add_special_tokens=False)))

    def knows(self, word: str) -> bool:
        """Whether the model has the word as a whole, and so can tell what it means."""
        return word.isalpha() and self.window.count(word) == 1

    def embed(self, text: str) -> Vector:
        """Of length 1. Texts are never batched, so that a vector never depends on its neighbours."""
        ids = np.array([self._cutting.encode(text).ids or [0]], dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        output = self._session.run([self._output], {name: inputs[name] for name in self._inputs})[0][0]
        if output.ndim == 2:
            output = output[0] if self.spec.pooling == "first" else output.mean(axis=0)
        return np.asarray(output / (np.linalg.norm(output) or 1), dtype=np.float32)

    def embed_all(self, texts: Sequence[str]) -> list[Vector]:
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS)) as threads:
            return list(threads.map(self.embed, texts))

    def _load(self, folder: Path) -> None:
        # Its official builds report to Microsoft unless told not to.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime
        from tokenizers import Tokenizer

        onnxruntime.disable_telemetry_events()
        self._whole, self._cutting = (Tokenizer.from_file(str(folder / TOKENIZER)) for _ in range(2))
        self._whole.no_padding()
        self._whole.no_truncation()
        self._cutting.no_padding()
        self._cutting.enable_truncation(self.spec.tokens)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self._session = onnxruntime.InferenceSession(
            str(weights_in(folder)), options, providers=["CPUExecutionProvider"]
        )
        self._inputs = [found.name for found in self._session.get_inputs()]
        outputs = [found.name for found in self._session.get_outputs()]
        self._output = "sentence_embedding" if "sentence_embedding" in outputs else outputs[0]


def _unusable(folder: Path, error: Exception) -> InputError:
    return InputError(
        f"The files in {folder} don't work as a text embedder with {_libraries()} ({_brief(error)}). "
        "Either they are damaged, or they are of a kind that these versions can't run."
    )


def _libraries() -> str:
    """Name the libraries that run a model, with their versions."""

    def named(library: str) -> str:
        try:
            return f"{library} {metadata.version(library)}"
        except metadata.PackageNotFoundError:
            return f"{library} (missing)"

    return f"{named('tokenizers')} and {named('onnxruntime')}"


def _brief(error: Exception) -> str:
    return str(error).strip()[:200]


def _described(name: str, revision: str, folder: Path) -> EmbedderSpec:
    settings: dict[str, Any] = {}
    for file in (POOLING, *LENGTHS):
        with suppress(OSError, ValueError, TypeError):
            settings |= json.loads((folder / file).read_bytes())
    lengths = (settings.get("max_seq_length"), settings.get("model_max_length"), _MAX_TOKENS)
    return EmbedderSpec(
        name=name,
        revision=revision,
        tokens=min(length for length in lengths if isinstance(length, int)),
        pooling="first" if settings.get("pooling_mode_cls_token") else "mean",
    )
