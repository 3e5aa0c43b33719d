# Cambricon's Neuware. This may be the name of an image loaded from the vendor's archive, in no registry.
ARG BASE=cambricon/pytorch:v1.25.3-torch2.1-anolisos8.8-py310
FROM ${BASE}
USER root
# The base's pip installs programs there.
ENV PATH=/usr/local/python3.10/bin:${PATH}
COPY add-missing-tools.sh /tmp/
RUN sh /tmp/add-missing-tools.sh && rm /tmp/add-missing-tools.sh
