# Runs in the converter's jail: the document comes on standard input, and each file of the result
# goes to standard output as its name, a NUL, its size, a line feed and its bytes.
set -eu
export PATH=/usr/local/bin:/usr/bin:/bin LANG=C.UTF-8 HOME=/tmp/home FONTCONFIG_FILE=/tmp/fonts.conf

mkdir -p /tmp/in /tmp/out /tmp/home /tmp/profile/user/extensions
cd /tmp/out
cat >"/tmp/in/$INPUT"
printf %s "$FONTS" >/tmp/fonts.conf
# With these two a new profile counts as set up, which saves LibreOffice a start and a half.
printf %s "$BUILD" >/tmp/profile/user/extensions/buildid
printf %s "$SETTINGS" >/tmp/profile/user/registrymodifications.xcu

office() {
    "$PROGRAM" -env:UserInstallation=file:///tmp/profile --headless --norestore --nolockcheck \
        ${IMPORT:+"--infilter=$IMPORT"} --convert-to "$EXPORT" --outdir /tmp/out "/tmp/in/$INPUT"
}

convert() {
    # With 81 it asks to be started again, as it does once it has registered an extension.
    office || { first=$? && [ "$first" = 81 ] && office; } || return "$first"
    if [ "$PICTURES" ] && [ -e "${INPUT%.*}.pdf" ]; then
        pdftoppm -png -scale-to 1600 "./${INPUT%.*}.pdf" page && rm "./${INPUT%.*}.pdf"
    fi
}

status=0
convert </dev/null >log 2>&1 || status=$?
for file in *; do
    printf '%s\0' "$file"
    wc -c <"$file"
    cat <"$file"
done
exit "$status"
