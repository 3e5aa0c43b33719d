# Hygon's DTK. The driver's /opt/hyhal comes from the host, in every phase.
ARG BASE=image.sourcefind.cn:5000/dcu/admin/base/pytorch:2.4.1-ubuntu22.04-dtk25.04.1-py3.10
FROM ${BASE}
USER root
COPY add-missing-tools.sh /tmp/
RUN sh /tmp/add-missing-tools.sh && rm /tmp/add-missing-tools.sh
