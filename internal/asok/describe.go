package asok

import (
	"encoding/json"
	"fmt"
	"strconv"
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

	// Only Ceph's own daemons describe these.
	kind   string // such as "CephInt"
	isList bool   // it takes all the words that are left
}

type argJSON struct {
	Name     string          `json:"name"`
	Type     string          `json:"type"`
	Count    string          `json:"n,omitempty"`   // "N" for a list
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
	t.kind, t.isList = arg.Type, arg.Count == "N"
	return err
}

// String returns the command's usage, such as "perf dump [LOGGER]".
func (d Description) String() string {
	parts := make([]string, len(d.Signature))
	for i, term := range d.Signature {
		parts[i] = term.Word + strings.ToUpper(term.Arg)
		if term.isList {
			parts[i] += "..."
		}
		if term.Optional {
			parts[i] = "[" + parts[i] + "]"
		}
	}
	return strings.Join(parts, " ")
}

// Match makes a request of typed words, if they fit the command.
func (d Description) Match(words []string) (Request, bool) {
	request := Request{Args: map[string]string{}, Typed: map[string]json.RawMessage{}}
	for _, term := range d.Signature {
		taken, fits := 1, true
		switch {
		case len(words) == 0:
			taken, fits = 0, term.Optional
		case term.Arg == "":
			fits = term.Word == words[0]
			request.Prefix = strings.TrimSpace(request.Prefix + " " + term.Word)
		case term.isList:
			taken = len(words)
			request.Typed[term.Arg], fits = term.encodeList(words)
		case scalarParsers[term.kind] != nil:
			request.Typed[term.Arg], fits = term.encode(words[0])
		default:
			request.Args[term.Arg] = words[0]
		}
		if !fits {
			return Request{}, false
		}
		words = words[taken:]
	}
	return request, len(words) == 0
}

// scalarParsers has the kinds of argument that are not strings in JSON.
var scalarParsers = map[string]func(word string) (any, error){
	"CephInt":   func(word string) (any, error) { return strconv.ParseInt(word, 10, 64) },
	"CephBool":  func(word string) (any, error) { return strconv.ParseBool(word) },
	"CephFloat": parseFloat,
}

// parseFloat keeps a decimal point, without which Ceph would take it for an integer.
func parseFloat(word string) (any, error) {
	f, err := strconv.ParseFloat(word, 64)
	text := strconv.FormatFloat(f, 'f', -1, 64)
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	return json.Number(text), err
}

func (t Term) encode(word string) (text json.RawMessage, ok bool) {
	var value any = word
	var err error
	if parse := scalarParsers[t.kind]; parse != nil {
		value, err = parse(word)
	}
	if err == nil {
		text, err = json.Marshal(value)
	}
	return text, err == nil
}

func (t Term) encodeList(words []string) (json.RawMessage, bool) {
	items := make([]json.RawMessage, len(words))
	for i, word := range words {
		var ok bool
		if items[i], ok = t.encode(word); !ok {
			return nil, false
		}
	}
	text, err := json.Marshal(items)
	return text, err == nil
}

// LogLevels are what the command log-level takes.
var LogLevels = []string{"trace", "debug", "info", "warn", "error", "disabled"}
