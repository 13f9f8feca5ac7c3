"""Publish a trained model to the Hugging Face Hub, or export it to ONNX. Importing this package loads no torch."""

from hf_han.deployment.hub.publishing import check_publish_target, publish_model
from hf_han.deployment.onnx.export import export_onnx

__all__ = ["check_publish_target", "export_onnx", "publish_model"]
