ARG BASE
FROM $BASE
ARG WHO=world
RUN <<END
mkdir /out
# a comment, kept
echo "hello $WHO" > /out/script
END
RUN cat <<ONE > /out/first && cat <<'TWO' > /out/second
expanded $WHO
ONE
literal $WHO
TWO
RUN sh <<-END
	echo indented > /out/tabs
	END
COPY <<END /out/copied
hello $WHO
  "quotes" stay
END
COPY <<"END" /out/literal
hello $WHO
END
COPY <<one.txt <<two.txt /out/several/
1
one.txt
2
two.txt
COPY --chmod=755 --chown=app:app <<END /out/tool
#!/bin/sh
echo ran > /out/ran
END
RUN /out/tool
