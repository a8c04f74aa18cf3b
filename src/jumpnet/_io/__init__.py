"""Problem files, tables, stored solutions and ONNX."""
