ARG BASE
FROM $BASE
RUN mkdir -m 777 /out && printf '%s\n' 'echo "$(id -u):$(id -g) $HOME $PWD $(umask)" > /out/$1' > /bin/note
RUN sh /bin/note root
USER app
RUN sh /bin/note name && id -G | tr ' ' '\n' | sort > /out/groups && touch ~/own
COPY a.txt /out/copied-as-root
USER app:other
RUN sh /bin/note name-and-group
USER 500
RUN sh /bin/note known-number
USER 1234
RUN sh /bin/note unknown-number
USER 1234:4321
RUN sh /bin/note numbers
USER root
RUN echo late:x:2000:2001::/nowhere:/bin/sh >> /etc/passwd
USER late
RUN sh /bin/note added
WORKDIR /out/made/for-late
RUN sh /bin/note owned-folder
USER 0
WORKDIR /srv
WORKDIR relative/../deeper
RUN sh /bin/note relative && ln -s /srv/deeper /linked
COPY a.txt .
COPY b.txt sub/
WORKDIR /linked/further
RUN touch here
