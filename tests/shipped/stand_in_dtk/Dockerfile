# In place of Hygon's DTK: a hipcc whose kernels run on the CPU, and a runtime that needs a card's node to be open.
# Like the real one, that runtime links against a library that only the host's /opt/hyhal has.
ARG BASE
FROM ${BASE}
COPY hipcc /opt/dtk/bin/
COPY hip_runtime.h /opt/dtk/include/hip/
COPY runtime.c /tmp/
RUN mkdir /opt/dtk/lib \
    && echo 'int stand_in_driver(void) { return 0; }' >/tmp/hsa.c \
    && gcc -shared -fPIC /tmp/hsa.c -Wl,-soname,libhsa-runtime64.so.1 -o /tmp/hsa.so \
    && gcc -shared -fPIC /tmp/runtime.c /tmp/hsa.so -o /opt/dtk/lib/libamdhip64.so \
    && rm /tmp/hsa.* \
    && echo 'export ROCM_PATH=/opt/dtk PATH=/opt/dtk/bin:$PATH LD_LIBRARY_PATH=/opt/dtk/lib' >/opt/dtk/env.sh
