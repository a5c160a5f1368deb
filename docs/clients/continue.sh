#!/bin/sh
# continue.sh FILE SECONDS: asks for a continuation with liblo's oscsend. The take appears beside the file.
case $1 in /*) file=$1 ;; *) file=$PWD/$1 ;; esac
oscsend 127.0.0.1 "${NEXTTAKE_PORT:-9770}" /nexttake/continue sss "sh-$(date +%s)-$$" "$file" "$2"
