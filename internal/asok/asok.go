// Package asok is the protocol of Ceph's admin socket. A connection carries one
// request, a JSON object that ends with a NUL, and one reply, a big-endian
// 32-bit length and a body.
package asok

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/asyncmsgr/asyncmsgr/internal/errno"
)

const (
	maxRequest = 64 << 10
	maxReply   = 256 << 20
)

// A Request is a command, such as "perf dump", and its named arguments.
type Request struct {
	Prefix string
	Args   map[string]string
	// Typed holds further arguments to send, which a Ceph daemon wants as lists,
	// numbers or booleans. ReadRequest leaves it empty.
	Typed map[string]json.RawMessage
}

// ReadRequest reads one request. A newline ends it as well as a NUL does, for
// the sake of people who type it.
func ReadRequest(r io.Reader) (Request, error) {
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxRequest)
	lines.Split(func(data []byte, atEnd bool) (int, []byte, error) {
		if end := bytes.IndexAny(data, "\x00\n"); end >= 0 {
			return end + 1, data[:end], nil
		}
		return bufio.ScanLines(data, atEnd)
	})
	switch scanned := lines.Scan(); {
	case errors.Is(lines.Err(), bufio.ErrTooLong):
		return Request{}, fmt.Errorf("the request is longer than %d bytes", maxRequest)
	case lines.Err() != nil:
		return Request{}, lines.Err()
	case !scanned:
		return Request{}, errors.New("the request is empty")
	}
	return parseRequest(lines.Bytes())
}

func parseRequest(text []byte) (Request, error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(text, &fields); err != nil {
		return Request{}, fmt.Errorf("the request is not a JSON object: %w", err)
	}
	args := map[string]string{}
	for name, raw := range fields {
		var value string
		switch raw[0] {
		case '{', '[', 'n':
			return Request{}, fmt.Errorf("%q must be a string, a number or a boolean", name)
		case '"':
			_ = json.Unmarshal(raw, &value) // It was checked with the whole.
		default:
			value = string(raw)
		}
		args[name] = value
	}
	request := Request{Prefix: args["prefix"], Args: args}
	if delete(args, "prefix"); request.Prefix == "" {
		return Request{}, errors.New(`the request has no "prefix"`)
	}
	return request, nil
}

// WriteReply sends the body of a command that succeeded.
func WriteReply(w io.Writer, body []byte) error {
	if len(body) > maxReply {
		return WriteError(w, fmt.Errorf("the reply is longer than %d bytes", maxReply))
	}
	_, err := w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...))
	return err
}

// WriteError sends a failure, numbered by the errno that it wraps, or EINVAL.
func WriteError(w io.Writer, cause error) error {
	told := syscall.EINVAL
	errors.As(cause, &told)
	name := told.Error()
	return WriteReply(w, fmt.Appendf(nil, "ERROR: (%d) %s%s\n%v", errno.ToWire(told), strings.ToUpper(name[:1]), name[1:], cause))
}

// An Error is a failure that the daemon reported.
type Error struct {
	Errno syscall.Errno
	Cause string
}

func (e *Error) Error() string {
	if e.Cause == "" {
		return e.Errno.Error()
	}
	return e.Cause
}

func (e *Error) Unwrap() error { return e.Errno }

var errorBody = regexp.MustCompile(`(?s)^ERROR: \((\d{1,4})\)[^\n]*\n?(.*)`)

// ReadReply returns the body of a reply, or an [*Error].
func ReadReply(r io.Reader) ([]byte, error) {
	var length uint32
	if err := binary.Read(r, binary.BigEndian, &length); err != nil {
		return nil, fmt.Errorf("no reply: %w", err)
	}
	if length > maxReply {
		return nil, fmt.Errorf("a reply of %d bytes is not from an admin socket", length)
	}
	var body bytes.Buffer
	if _, err := io.CopyN(&body, r, int64(length)); err != nil {
		return nil, fmt.Errorf("the reply was cut short: %w", err)
	}
	if match := errorBody.FindSubmatch(body.Bytes()); match != nil {
		number, _ := strconv.Atoi(string(match[1]))
		return nil, &Error{Errno: errno.Wire(number).Local(), Cause: strings.TrimSpace(string(match[2]))}
	}
	return body.Bytes(), nil
}

// Call runs a command at the socket with the given path.
func Call(ctx context.Context, path string, request Request) ([]byte, error) {
	fields := map[string]any{"prefix": request.Prefix}
	for name, value := range request.Typed {
		fields[name] = value
	}
	for name, value := range request.Args {
		fields[name] = value
	}
	text, err := json.Marshal(fields)
	if err != nil {
		return nil, err
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()

	// A daemon that turns us away says why without reading, so its reply
	// matters more than a failed write.
	_, _ = conn.Write(append(text, 0))
	body, err := ReadReply(conn)
	if err != nil && ctx.Err() != nil {
		return nil, fmt.Errorf("no reply from %s: %w", path, context.Cause(ctx))
	}
	return body, err
}
