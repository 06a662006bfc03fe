ARG BASE
ARG TOOLS
FROM $BASE AS first
ENV FROM_FIRST=1
WORKDIR /made
RUN mkdir -p tree/sub && echo one > tree/one && ln tree/one tree/sub/same && ln -s ../one tree/sub/link \
    && chown -R app:staff tree/sub && echo tool > tool && chmod 4755 tool && ln -s /made/tree absolute

FROM first AS second
RUN echo "$FROM_FIRST in $PWD" > inherited

FROM $BASE AS unused
RUN false

FROM scratch AS files
COPY a.txt /only/

FROM $TOOLS AS tools

from ${BASE} as wanted
COPY --from=first /made/tree /out/tree
COPY --from=0 made/tool /out/by-index
COPY --from=second /made/inherited /made/tool /out/
COPY --from=second --chown=7:8 /made/absolute/sub /out/through-link/
COPY --from=files / /out/scratch/
COPY --from=tools /opt/t* /out/by-stage/
COPY --from=@TOOLS@ /opt/tool /out/by-image
RUN echo "[$FROM_FIRST] in $PWD" > /out/not-inherited

FROM wanted
RUN touch /out/after-the-target
