#!/bin/bash
# Mints a join token, and puts it into the Secret that nodes read. No token goes on a command line.
set -euo pipefail

# Takes the file of a bearer token, and curl's arguments.
call() {
	curl --silent --show-error --fail --connect-timeout 5 --max-time 30 --noproxy '*' \
		--header @<(printf 'Authorization: Bearer %s\n' "$(tr -d '[:space:]' <"$1")") "${@:2}"
}

trust=()
[ ! -s "$SECRETS/ca.crt" ] || trust=(--cacert "$SECRETS/ca.crt")
# At install the replicas are still starting.
until reply=$(call "$SECRETS/admin-token" "${trust[@]}" --connect-to "::$API_ADDRESS" --header 'Content-Type: application/json' \
	--data "{\"expires_in\": \"$EXPIRES_IN\"}" "$API_URL/v1/node-tokens"); do
	[ "$SECONDS" -lt 120 ] || exit 1
	sleep 2
done
if [[ ! $reply =~ \"token\":\ *(\"[^\"]+\") ]]; then
	echo "The reply has no token." >&2
	exit 1
fi

host=$KUBERNETES_SERVICE_HOST
[[ $host != *:* ]] || host=[$host]
printf '{"stringData": {"token": %s}}' "${BASH_REMATCH[1]}" |
	call "$ACCOUNT/token" --cacert "$ACCOUNT/ca.crt" --request PATCH --header 'Content-Type: application/merge-patch+json' \
		--data @- --output /dev/null "https://$host:$KUBERNETES_SERVICE_PORT/api/v1/namespaces/$NAMESPACE/secrets/$TOKEN_SECRET"
echo "The Secret $TOKEN_SECRET has a token for the next $EXPIRES_IN."
