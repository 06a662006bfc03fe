ARG BASE
FROM $BASE
ARG SITE
ADD a.txt tree /out/like-copy/
ADD plain.tar /out/plain
ADD packed.tar.gz /out/gzip/
ADD packed.tar.bz2 packed.tar.xz /out/several/
ADD no-suffix /out/by-content/
ADD only-compressed.gz fake.tar /out/not-archives/
RUN mkdir -p /out/merged/in && echo mine > /out/merged/in/mine && echo old > /out/merged/in/file
ADD plain.tar /out/merged/
ADD $SITE/page.txt /out/url/
ADD $SITE/page.txt?query=1 /out/url/named
ADD --chown=app:staff --chmod=755 $SITE/page.txt /out/url/tool
ADD $SITE/plain.tar /out/url/
