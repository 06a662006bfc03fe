ARG BASE
FROM $BASE
COPY a.txt /out/renamed
COPY a.txt b.txt /out/two/
COPY a.txt /out/two/../dotted
COPY run.sh /out/two
COPY tree /out/tree
COPY tree/ a.txt /out/mixed/
COPY tree/sub/. /tmp/../out/tree/
COPY *.txt /out/star/
COPY ?.txt tr[a-f]e/s*/* /out/patterns/
COPY tre* /out/matched-folder/
COPY ["with space.md", "/out/with space/"]
COPY /a.txt ../b.txt /out/rooted/
COPY b.txt /out/renamed
COPY plain.tar /out/not-unpacked/

COPY --chown=app:staff tree /out/owned/by-name
COPY --chown=app a.txt /out/owned/user-only
COPY --chown=1234 a.txt /out/owned/number-only
COPY --chown=1234:other a.txt /out/owned/mixed
RUN mkdir -m 711 /out/modes /out/existing
COPY --chmod=600 run.sh /out/modes/file
COPY --chmod=0750 --chown=5:6 tree /out/modes/
COPY --chown=app:app tree /out/existing

COPY link-to-file /out/links/followed
COPY link-to-tree /out/links/folder
COPY link-to-tree/sub/deep /out/links/through
RUN mkdir /real && ln -s /real /out/absolute && ln -s ../real /out/relative && ln -s ../../../real /out/above
COPY a.txt /out/absolute/
COPY b.txt /out/relative/new/
COPY tree /out/above
