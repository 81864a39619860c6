package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/asyncmsgr/asyncmsgr/internal/asok"
)

// A Command is something that the socket can be asked.
type Command struct {
	// Prefix is its name: words of letters, digits, '-' and '_', such as
	// "scrub start".
	Prefix string
	// Help is one line on what it does.
	Help string
	// Args are what follows the prefix, with the optional ones last.
	Args []Arg
	// Run does it, and returns a value to be sent as JSON. An error that wraps
	// a syscall.Errno gives the client that number. Up to 16 run at once, and
	// ctx ends after 30 s or when the Server is closed.
	Run func(ctx context.Context, args Args) (any, error)
}

// An Arg describes one argument of a command.
type Arg struct {
	// Name is one word, other than "prefix" and "format".
	Name     string
	Optional bool
}

// Args holds the arguments that a client gave, by name.
type Args map[string]string

var word = regexp.MustCompile(`^[\w][\w-]*$`)

// Register adds a command. Its prefix must be new, or be "config show", "counter dump",
// "counter schema", "holders" or "calls", which it then replaces.
func (s *Server) Register(command Command) error {
	if err := command.check(); err != nil {
		return fmt.Errorf("admin: command %q: %w", command.Prefix, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, taken := s.commands[command.Prefix]; taken && !s.replaceable[command.Prefix] {
		return fmt.Errorf("admin: there is a command %q already", command.Prefix)
	}
	s.commands[command.Prefix], s.replaceable[command.Prefix] = command, false
	return nil
}

func (c Command) check() error {
	if c.Run == nil {
		return errors.New("it has no Run")
	}
	for part := range strings.SplitSeq(c.Prefix, " ") {
		if !word.MatchString(part) {
			return fmt.Errorf("%q is not a word", part)
		}
	}
	taken := []string{"prefix", "format"}
	for i, arg := range c.Args {
		if !word.MatchString(arg.Name) || slices.Contains(taken, arg.Name) {
			return fmt.Errorf("an argument cannot be named %q", arg.Name)
		}
		if i > 0 && c.Args[i-1].Optional && !arg.Optional {
			return fmt.Errorf("argument %q follows an optional one", arg.Name)
		}
		taken = append(taken, arg.Name)
	}
	return nil
}

func (c Command) checkArgs(args Args) error {
	for name := range args {
		if !slices.ContainsFunc(c.Args, func(arg Arg) bool { return arg.Name == name }) {
			return fmt.Errorf("%q takes no argument %q", c.Prefix, name)
		}
	}
	for _, arg := range c.Args {
		if _, given := args[arg.Name]; !given && !arg.Optional {
			return fmt.Errorf("%q needs the argument %q", c.Prefix, arg.Name)
		}
	}
	return nil
}

func (s *Server) run(ctx context.Context, request asok.Request) ([]byte, error) {
	s.mu.Lock()
	command, known := s.commands[request.Prefix]
	s.mu.Unlock()
	if !known && request.Prefix == versionPrefix {
		return []byte(protocolVersion), nil
	}
	if !known {
		return nil, fmt.Errorf(`there is no command %q; "help" lists them`, request.Prefix)
	}
	format := request.Args["format"]
	delete(request.Args, "format")
	if format != "" && format != "json" && format != "json-pretty" {
		return nil, fmt.Errorf("the format must be json or json-pretty, not %q", format)
	}
	if err := command.checkArgs(request.Args); err != nil {
		return nil, err
	}
	result, err := command.Run(ctx, request.Args)
	if err != nil {
		return nil, err
	}
	return encode(result, format != "json")
}

// encode returns JSON that is safe to print: it escapes the control characters
// that JSON allows as they are.
func encode(value any, indent bool) ([]byte, error) {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if indent {
		encoder.SetIndent("", "    ")
	}
	if err := encoder.Encode(value); err != nil {
		return nil, fmt.Errorf("encode the result: %w", err)
	}
	body := make([]byte, 0, text.Len())
	for _, r := range text.String() {
		if r == '\n' || strconv.IsPrint(r) {
			body = append(body, string(r)...)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			body = fmt.Appendf(body, `\u%04x`, unit)
		}
	}
	return body, nil
}

func (s *Server) sortedCommands() []Command {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Values(s.commands), func(a, b Command) int { return strings.Compare(a.Prefix, b.Prefix) })
}

func (s *Server) help(context.Context, Args) (any, error) {
	lines := map[string]string{}
	for _, command := range s.sortedCommands() {
		lines[command.Prefix] = command.Help
	}
	return lines, nil
}

// describe gives the signatures by which a client turns words into a request.
func (s *Server) describe(context.Context, Args) (any, error) {
	descriptions := map[string]asok.Description{}
	for i, command := range s.sortedCommands() {
		description := asok.Description{Help: command.Help}
		for part := range strings.SplitSeq(command.Prefix, " ") {
			description.Signature = append(description.Signature, asok.Term{Word: part})
		}
		for _, arg := range command.Args {
			description.Signature = append(description.Signature, asok.Term{Arg: arg.Name, Optional: arg.Optional})
		}
		descriptions[fmt.Sprintf("cmd%03d", i)] = description
	}
	return descriptions, nil
}
