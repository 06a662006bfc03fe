ARG BASE
FROM $BASE
ENV WORD=expanded
RUN ["mkdir", "/out", "/out/$WORD and spaces"]
RUN ["/bin/sh", "-c", "echo \"$WORD \u00e9\" > /out/exec"]
RUN [ -d /out ] && echo "$WORD" '$WORD' \
# a comment

    continued > /out/shell
RUN false; false | true; cat > /out/empty-input
RUN mkdir -p /out/old/sub /out/again /out/to-file && cd /out && echo 1 > old/sub/file && echo 2 > again/stale \
    && echo 3 > to-folder && echo 4 > linked && echo 5 > chmodded && touch to-file/inner
RUN cd /out && mv old renamed && rm -r again to-file to-folder && mkdir again to-folder && touch again/fresh to-file \
    && ln linked linked-too && chmod 2750 chmodded && chown 65534:65534 renamed && mkfifo pipe
RUN rm /bin/vi /opt/from-image/deleted && mv /opt/from-image /opt/moved && rm -r /home/app
RUN echo more >> /opt/moved/kept && touch "/out/$(printf 'long%.0s' $(seq 60))" "/out/$(printf 'not\377utf8')"
SHELL ["/bin/env", "VIA=shell", "/bin/sh", "-ec"]
RUN echo "$VIA $-" > /out/custom-shell
RUN ["/bin/sh", "-c", "echo \"[$VIA]\" > /out/exec-ignores-shell"]
