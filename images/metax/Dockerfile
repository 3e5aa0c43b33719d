# MetaX's MACA, with mxcc.
ARG BASE=cr.metax-tech.com/public-library/maca-pytorch:3.2.1.4-torch2.4-py310-ubuntu22.04-amd64
FROM ${BASE}
USER root
# The base keeps its Python and PyTorch there.
ENV PATH=/opt/conda/bin:${PATH}
COPY add-missing-tools.sh /tmp/
RUN sh /tmp/add-missing-tools.sh && rm /tmp/add-missing-tools.sh
