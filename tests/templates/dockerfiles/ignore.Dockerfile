ARG BASE
FROM $BASE
COPY . /out/all
COPY *.log /out/logs/
COPY ignored /out/exception/
