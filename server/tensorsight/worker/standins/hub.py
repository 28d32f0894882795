"""Keeps a trace from waiting for the Hugging Face Hub, publishing to it, or running its kernels."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import Any

from tensorsight.worker.base.features import Feature
from tensorsight.worker.base.patches import Patch, answering, ignore, replace, set_variable, wrap
from tensorsight.worker.standins.placeholders import InertValue

_WRITES = "create_repo create_branch create_commit create_tag upload_file upload_folder"
_TRANSFORMERS_MODEL = "transformers.modeling_utils:PreTrainedModel"


class OfflineHub(Feature):
    """With no network, the libraries go straight to their caches."""

    def patches(self) -> Iterator[Patch]:
        if not self.run.request.allow_network:
            reason = "each missing file would be retried for seconds"
            yield set_variable("HF_HUB_OFFLINE", "1", reason)
            # The program may set the variables itself, or have read them already.
            yield replace("huggingface_hub.constants:HF_HUB_OFFLINE", True, reason)
            yield replace("datasets.config:HF_HUB_OFFLINE", True, reason, "datasets<2.20")
            yield wrap("huggingface_hub._login:login notebook_login", ignore, "it would check the token")
        reason = "a trace publishes nothing"
        for name in _WRITES.split():
            yield wrap(f"huggingface_hub.hf_api:HfApi.{name}", partial(self._publish, name), reason)
            yield wrap(f"huggingface_hub.hf_api:{name}", partial(self._publish, name), reason)
        for holder in ("transformers.utils.hub:PushToHubMixin", "huggingface_hub.repocard:RepoCard"):
            yield wrap(f"{holder}.push_to_hub", partial(self._publish, "push_to_hub"), reason)

    def _publish(self, name: str, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        arguments = inspect.signature(original).bind(*args, **kwargs).arguments
        self.run.assume("nothing is sent to the Hugging Face Hub")
        result = InertValue(f"huggingface_hub.{name}")
        if name == "create_repo":
            owner, _, repo = str(arguments["repo_id"]).rpartition("/")
            hub = importlib.import_module("huggingface_hub")
            return hub.RepoUrl(f"{hub.constants.ENDPOINT}/{owner or 'trace'}/{repo}")
        if arguments.get("run_as_future"):
            done: Future[Any] = Future()
            done.set_result(result)
            return done
        return result


class NoHubKernels(Feature):
    """Layers keep their torch code, which computes the same, and whose ops a trace can see."""

    def patches(self) -> Iterator[Patch]:
        reason = "a kernel would have to be downloaded, and hides its ops"
        if self.run.trace.device != "cuda":
            asking = "transformers.utils.import_utils:is_triton_available"
            yield wrap(asking, answering(False), "Triton needs a real GPU", "transformers<4.55")
        yield wrap("kernels:kernelize", self._kernelize, reason)
        yield wrap("kernels:get_kernel", self._get_kernel, reason)
        yield wrap(
            f"{_TRANSFORMERS_MODEL}._check_and_adjust_attn_implementation",
            self._choose_attention,
            "FlashAttention needs a real GPU",
            "transformers<4.54",
        )

    def _kernelize(self, _original: Any, model: Any, *_args: Any, **_kwargs: Any) -> Any:
        if any(hasattr(type(module), "kernel_layer_name") for module in model.modules()):
            self.run.assume("layers run their torch code, and no kernels from the Hugging Face Hub")
        return model

    def _get_kernel(self, original: Callable[..., Any], repo_id: str, *args: Any, **kwargs: Any) -> Any:
        """transformers falls back on torch code only for this error, and offline it gets another."""
        try:
            return original(repo_id, *args, **kwargs)
        except (OSError, ValueError) as error:
            raise FileNotFoundError(f"the kernel {repo_id} is not on this machine") from error

    def _choose_attention(
        self, original: Callable[..., Any], model: Any, attn_implementation: Any, *args: Any, **kwargs: Any
    ) -> Any:
        asked = str(attn_implementation)
        if "flash" not in asked and "/" not in asked:
            return original(model, attn_implementation, *args, **kwargs)
        if self.run.trace.device == "cuda":
            try:
                return original(model, attn_implementation, *args, **kwargs)
            except (ImportError, OSError, ValueError):
                pass
        chosen = original(model, None, *args, **kwargs)
        self.run.assume(f"`{chosen}` attention stands in for `{asked}`")
        self.run.leave_unchecked(f"`{asked}`")
        return chosen
