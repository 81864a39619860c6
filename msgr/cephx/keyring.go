package cephx

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Keys is a source of keys. It is asked for each handshake, from several
// goroutines at once.
type Keys interface {
	// Lookup returns the entry for a name such as "client.admin".
	Lookup(name string) (entry Entry, ok bool)
}

// An Entry is what a keyring holds for one name.
type Entry struct {
	Key Key
	// PendingKey, if set, is a second key that a server accepts, so that it and
	// its clients need not change keys at the same moment.
	PendingKey Key
	// Caps holds Ceph's capabilities by service, such as "mon": "allow r". It is for
	// Config.Authorize to enforce them, through [Caps]. Without that, a server
	// refuses a key that has any.
	Caps map[string]string
}

func (e Entry) usableKeys() []Key {
	return slices.DeleteFunc([]Key{e.Key, e.PendingKey}, func(k Key) bool { return k.kind.check() != nil })
}

// A Keyring is a fixed set of entries, by name.
type Keyring map[string]Entry

// Lookup implements [Keys].
func (k Keyring) Lookup(name string) (Entry, bool) {
	entry, ok := k[name]
	return entry, ok
}

// Encode returns the keyring, secrets included, in the form that Ceph's tools read.
func (k Keyring) Encode() ([]byte, error) {
	var text []byte
	// Ceph 16 takes these two for comments even inside quotes, though it writes them bare.
	escape := strings.NewReplacer(`#`, `\#`, `;`, `\;`, `\`, `\\`, `"`, `\"`)
	for _, name := range slices.Sorted(maps.Keys(k)) {
		entry := k[name]
		if _, err := parseName(name); err != nil {
			return nil, fmt.Errorf("cephx: name %q: %w", name, err)
		}
		if entry.Key.IsZero() {
			return nil, fmt.Errorf("cephx: %s has no key", name)
		}
		text = fmt.Appendf(text, "[%s]\n\tkey = %s\n", name, entry.Key.Reveal())
		if !entry.PendingKey.IsZero() {
			text = fmt.Appendf(text, "\tpending key = %s\n", entry.PendingKey.Reveal())
		}
		for _, service := range slices.Sorted(maps.Keys(entry.Caps)) {
			if !isServiceWord(service) || strings.ContainsAny(entry.Caps[service], "\r\n") {
				return nil, fmt.Errorf("cephx: %s: caps for %q: the service is one lower-case word, and its caps one line", name, service)
			}
			text = fmt.Appendf(text, "\tcaps %s = \"%s\"\n", service, escape.Replace(entry.Caps[service]))
		}
	}
	return text, nil
}

func isServiceWord(s string) bool {
	return s != "" && strings.Trim(s, "abcdefghijklmnopqrstuvwxyz") == ""
}

// ParseKeyring reads a keyring as Ceph writes it, or as an editor on any system
// saves it. A name with two different keys is an error. Errors give the line's
// number, never its text.
//
// A key of an unknown type is kept, and is [ErrKeyType] for a handshake that needs
// it. The keyring fails for that only if it has no other.
func ParseKeyring(text []byte) (Keyring, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	if err != nil {
		return nil, err
	}
	p := keyringParser{keyring: Keyring{}}
	lines := splitLines(text)
	for i := 0; i < len(lines); i++ {
		number, line := i+1, trim(lines[i])
		if line == "" || isComment(line) {
			continue
		}
		for ; strings.HasSuffix(line, `\`) && i+1 < len(lines) && !strings.ContainsAny(line, "#;"); i++ {
			line = trim(line[:len(line)-1] + lines[i+1])
		}
		if err := p.line(line); err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
	}
	if err := p.keyring.check(); err != nil {
		return nil, err
	}
	return p.keyring, nil
}

// check wants a key in every entry, and at least one that we can use.
func (k Keyring) check() error {
	names := slices.Sorted(maps.Keys(k))
	if len(names) == 0 {
		return errors.New("there is no entry, such as [client.admin] with a key")
	}
	usable := 0
	for _, name := range names {
		if k[name].Key.IsZero() {
			return fmt.Errorf("[%s] has no key", name)
		}
		usable += len(k[name].usableKeys())
	}
	if usable == 0 {
		return fmt.Errorf("[%s]: not a cephx key that can be used: %w", names[0], k[names[0]].Key.kind.check())
	}
	return nil
}

// splitLines takes any line ending. The no-break spaces of text copied from a web page
// become plain ones.
func splitLines(text []byte) []string {
	return strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u00a0", " ").Replace(string(text)), "\n")
}

// trim also drops a byte-order mark, which joining files leaves on any line, and
// DOS's end-of-file mark.
func trim(s string) string { return strings.TrimSpace(strings.Trim(s, "\ufeff\x1a")) }

func isComment(s string) bool { return strings.IndexAny(s, "#;") == 0 }

type keyringParser struct {
	keyring Keyring
	section string
}

// globalSection holds options, when a keyring shares its file with them.
const globalSection = "global"

func (p *keyringParser) line(line string) error {
	if header, ok := strings.CutPrefix(line, "["); ok {
		return p.header(header)
	}
	setting, text, ok := strings.Cut(line, "=")
	switch {
	case !ok:
		return errors.New("expected a [name], or a setting such as key = KEY")
	case p.section == "":
		return errors.New("expected a name, such as [client.admin], before any setting")
	case p.section == globalSection:
		return nil
	}
	value, err := parseValue(trim(text))
	if err != nil {
		return err
	}
	entry := p.keyring[p.section]
	if err := entry.set(strings.Fields(strings.ToLower(strings.ReplaceAll(setting, "_", " "))), value); err != nil {
		return fmt.Errorf("[%s]: %w", p.section, err)
	}
	p.keyring[p.section] = entry
	return nil
}

func (p *keyringParser) header(text string) error {
	name, rest, ok := strings.Cut(text, "]")
	if rest = trim(rest); !ok || rest != "" && !isComment(rest) {
		return errors.New("expected a [name] on a line of its own")
	}
	if p.section = trim(name); p.section == globalSection {
		return nil
	}
	if _, err := parseName(p.section); err != nil {
		return err
	}
	if _, known := p.keyring[p.section]; !known {
		p.keyring[p.section] = Entry{}
	}
	return nil
}

func (e *Entry) set(words []string, value string) error {
	switch setting := strings.Join(words, " "); {
	case setting == "key":
		return setKey(&e.Key, value)
	case setting == "pending key":
		return setKey(&e.PendingKey, value)
	case setting == "auid": // Old versions of Ceph wrote it.
	case len(words) == 2 && words[0] == "caps" && isServiceWord(words[1]):
		if e.Caps == nil {
			e.Caps = map[string]string{}
		}
		e.Caps[words[1]] = value
	default:
		return errors.New(`the setting is not "key", "pending key" or "caps SERVICE"`)
	}
	return nil
}

func setKey(dst *Key, text string) error {
	key, err := parseAnyKey(text)
	if err != nil {
		return err
	}
	if !dst.IsZero() && !dst.Equal(key) {
		return errors.New(`it already has a different key: remove one, or make it the "pending key"`)
	}
	*dst = key
	return nil
}

// closingQuotes includes the curly ones that a document or a chat puts in.
var closingQuotes = map[rune]rune{'"': '"', '\'': '\'', '“': '”', '‘': '’'}

// parseValue undoes quotes and backslashes, and drops a trailing comment.
func parseValue(text string) (string, error) {
	var value strings.Builder
	var closing rune
	escaped := false
	for i, r := range text {
		switch {
		case escaped:
			value.WriteRune(r)
			escaped = false
		case r == '\\':
			escaped = true
		case i == 0 && closingQuotes[r] != 0:
			closing = closingQuotes[r]
		case closing == 0 && isComment(string(r)):
			return trim(value.String()), nil
		case closing != 0 && r == closing:
			if rest := trim(text[i+len(string(r)):]); rest != "" && !isComment(rest) {
				return "", errors.New("there is text after the closing quote")
			}
			return value.String(), nil
		default:
			value.WriteRune(r)
		}
	}
	if closing != 0 {
		return "", errors.New("the quote is not closed")
	}
	return value.String(), nil
}
