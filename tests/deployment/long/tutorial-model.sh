# shellcheck shell=bash
# The commands of docs/tutorial-model.md, which download the model.

cp "$PROJECT/examples/private-model/serve.py" .
tutorial tutorial-model.md > commands
# shellcheck source=/dev/null
source commands > output 2>&1 || { tail -n 30 output >&2 && false; }

# The enclave's answer is Linux's, and makes sense.
same "$(cat answer.json)" "$(/usr/bin/python3 -c 'import json, pathlib, serve
print(json.dumps(serve.Model(pathlib.Path("weights")).rank(**json.load(open("question.json")))))')"
same "$(json answer.json 'it[0]["text"], it[0]["score"] > it[1]["score"] + 0.2')" "('Reset it from the account page.', True)"
# The weights are named in their own file, and nowhere in the volume.
grep -aq word_embeddings weights/model.safetensors
same "$(grep -ac word_embeddings model.vol)" 0
