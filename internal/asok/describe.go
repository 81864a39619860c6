package asok

import (
	"encoding/json"
	"fmt"
	"strings"
)

// Describe is the command that returns a map of each command's [Description].
const Describe = "get_command_descriptions"

// A Description says how a command is typed.
type Description struct {
	Signature []Term `json:"sig"`
	Help      string `json:"help"`
}

// A Term is a word of a command's prefix, or else an argument.
type Term struct {
	Word     string
	Arg      string
	Optional bool
}

type argJSON struct {
	Name     string          `json:"name"`
	Type     string          `json:"type"`
	Required json.RawMessage `json:"req,omitempty"` // a boolean, which Ceph may quote
}

// MarshalJSON implements [json.Marshaler].
func (t Term) MarshalJSON() ([]byte, error) {
	if t.Word != "" {
		return json.Marshal(t.Word)
	}
	return json.Marshal(argJSON{Name: t.Arg, Type: "CephString", Required: fmt.Append(nil, !t.Optional)})
}

// UnmarshalJSON implements [json.Unmarshaler].
func (t *Term) UnmarshalJSON(text []byte) error {
	if json.Unmarshal(text, &t.Word) == nil {
		return nil
	}
	var arg argJSON
	err := json.Unmarshal(text, &arg)
	t.Arg, t.Optional = arg.Name, strings.Trim(string(arg.Required), `"`) == "false"
	return err
}

// String returns the command's usage, such as "perf dump [LOGGER]".
func (d Description) String() string {
	parts := make([]string, len(d.Signature))
	for i, term := range d.Signature {
		if parts[i] = term.Word + strings.ToUpper(term.Arg); term.Optional {
			parts[i] = "[" + parts[i] + "]"
		}
	}
	return strings.Join(parts, " ")
}

// Match makes a request of typed words, if they fit the command.
func (d Description) Match(words []string) (Request, bool) {
	request := Request{Args: map[string]string{}}
	for i, term := range d.Signature {
		switch {
		case i >= len(words):
			if !term.Optional {
				return Request{}, false
			}
		case term.Arg != "":
			request.Args[term.Arg] = words[i]
		case term.Word == words[i]:
			request.Prefix = strings.TrimSpace(request.Prefix + " " + term.Word)
		default:
			return Request{}, false
		}
	}
	return request, len(words) <= len(d.Signature)
}

// LogLevels are what the command log-level takes.
var LogLevels = []string{"trace", "debug", "info", "warn", "error", "disabled"}
