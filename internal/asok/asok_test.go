package asok_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/asok"
)

func TestReadRequest(t *testing.T) {
	for _, end := range []string{"\x00", "\n", "", "\x00more\n"} {
		request, err := asok.ReadRequest(strings.NewReader(`{"prefix": "a b", "id": 7, "all": true, "name": "x\n"}` + end))
		require.NoError(t, err)
		assert.Equal(t, asok.Request{Prefix: "a b", Args: map[string]string{"id": "7", "all": "true", "name": "x\n"}}, request)
	}
	for text, cause := range map[string]string{
		"":                          "empty",
		"perf dump\x00":             "not a JSON object",
		"null\x00":                  `no "prefix"`,
		`{"prefix": "a", "b": [1]}`: `"b" must be`,
		strings.Repeat(" ", 1<<17):  "longer than 65536 bytes",
	} {
		_, err := asok.ReadRequest(strings.NewReader(text))
		assert.ErrorContains(t, err, cause)
	}
}

func TestErrorsKeepTheirNumber(t *testing.T) {
	var wire bytes.Buffer
	require.NoError(t, asok.WriteError(&wire, fmt.Errorf("conn 7: %w", syscall.ENOENT)))
	assert.Equal(t, "\x00\x00\x00\x46ERROR: (2) No such file or directory\nconn 7: no such file or directory", wire.String())
	_, err := asok.ReadReply(&wire)
	assert.ErrorIs(t, err, syscall.ENOENT)
	assert.EqualError(t, err, "conn 7: no such file or directory")
}

func TestWordsTakeTheTypesThatCephDescribes(t *testing.T) {
	var d asok.Description
	require.NoError(t, json.Unmarshal([]byte(`{"sig": ["tune", {"name": "var", "type": "CephString"},
		{"name": "count", "type": "CephInt"}, {"name": "ratio", "type": "CephFloat"}, {"name": "sure", "type": "CephBool"},
		{"name": "val", "type": "CephString", "n": "N", "req": "false"}]}`), &d))
	assert.Equal(t, "tune VAR COUNT RATIO SURE [VAL...]", d.String())

	request, ok := d.Match(strings.Fields(`tune 7 7 7 true 0/0 "`))
	require.True(t, ok)
	assert.Equal(t, asok.Request{Prefix: "tune", Args: map[string]string{"var": "7"}, Typed: map[string]json.RawMessage{
		"count": []byte(`7`), "ratio": []byte(`7.0`), "sure": []byte(`true`), "val": []byte(`["0/0","\""]`),
	}}, request)
	for _, words := range []string{"tune x 1.5 1 true", "tune x 1 NaN true", "tune x 1 1 maybe", "tune x 1 1", "turn x 1 1 true"} {
		_, ok := d.Match(strings.Fields(words))
		assert.False(t, ok, words)
	}
}

func FuzzReadRequest(f *testing.F) {
	f.Add([]byte(`{"prefix": "perf dump", "n": 1}` + "\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if request, err := asok.ReadRequest(bytes.NewReader(data)); err == nil {
			assert.NotEmpty(t, request.Prefix)
			assert.NotContains(t, request.Args, "prefix")
		}
	})
}

func FuzzReadReply(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x02{}"))
	f.Add([]byte("\x00\x00\x00\x0bERROR: (22)"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if body, err := asok.ReadReply(bytes.NewReader(data)); err == nil {
			assert.True(t, bytes.HasPrefix(data[4:], body))
		} else {
			assert.NotEmpty(t, err.Error())
		}
	})
}
