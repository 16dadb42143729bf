"""`dtype-audit --onnx`: emulates an ONNX model in 16 bits, and writes a mixed model that works.

audit.py starts a worker, study.py. There, loading.py and building.py make a `Network`, and
emulation.py runs it. diagnosis.py finds the nodes where harm starts, search.py chooses those to
keep in float32, writing.py saves the mixed model, and findings.py words the report.
"""
