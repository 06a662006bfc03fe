ARG PARENT
FROM $PARENT
RUN id -u > user && pwd > folder && echo "$VIA" > shell
COPY a.txt .
