ARG BASE
ARG GLOBAL=global
ARG DERIVED=${GLOBAL}-derived
ARG HIDDEN=hidden
FROM $BASE AS earlier
ARG OF_A_STAGE=earlier

FROM $BASE
RUN mkdir /out && echo "[$GLOBAL] [$GIVEN] [$OF_A_STAGE]" > /out/before
ARG GLOBAL
ARG DERIVED
ARG GIVEN=default
ARG DEFAULTED="two words" UNSET
ARG TARGETOS TARGETARCH
RUN echo "[$GLOBAL] [$DERIVED] [$HIDDEN] [$GIVEN] [$DEFAULTED] [${UNSET-unset}]" > /out/args \
    && echo "$TARGETOS/$TARGETARCH" > /out/platform

ENV LEGACY a value  with "spaces"
ENV A=1 B="two words" C='single $A' D=escaped\ space EMPTY= \
    # a comment in the middle
    E=continued
ENV A=2 OLD_A=$A
ENV BRACED=${A}x LITERAL=\$A QUOTE="say \"$B\"" EQUALS=a=b UNICODE=grüß
ENV DEFAULT=${NOTHING:-fallback} ALTERNATE=${A:+set} NEITHER=${NOTHING:+set} NESTED=${NOTHING:-${A}}
ENV KEPT=$GIVEN FROM_IMAGE=$IN_IMAGE/more PATH=/opt/bin:$PATH
ARG SHADOWED=argument
ENV SHADOWED=variable
RUN echo "$SHADOWED $PATH $LEGACY $C" > /out/variables

ENV NAME=a.txt PLACE=/out/place OWNER=app
WORKDIR $PLACE
COPY --chown=$OWNER:$OWNER $NAME ${PLACE}/${GIVEN}.txt
LABEL a=b "c d"="$A"
EXPOSE 80 53/udp
STOPSIGNAL SIGINT
