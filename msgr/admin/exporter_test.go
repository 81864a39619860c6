package admin_test

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr/admin"
)

type labelled[T any] struct {
	Labels   map[string]string
	Counters map[string]T
}

// This asks what ceph-exporter does, in its order, and wants the fields that it reads.
func TestWhatCephsExporterAsks(t *testing.T) {
	d := newDaemon(t)
	require.Len(t, d.mustCall("0", nil), 1)
	var dump map[string][]labelled[int64]
	var schema map[string][]labelled[struct {
		Type, Priority int
		MetricType     string `json:"metric_type"`
		Description    string
	}]
	var config map[string]string
	require.NoError(t, json.Unmarshal([]byte(d.mustCall("counter dump", nil)), &dump))
	require.NoError(t, json.Unmarshal([]byte(d.mustCall("counter schema", nil)), &schema))
	require.NoError(t, json.Unmarshal([]byte(d.mustCall("config show", nil)), &config))

	for name, entries := range schema {
		require.Len(t, dump[name], len(entries))
		for i, entry := range entries {
			require.NotNil(t, entry.Labels)
			assert.Equal(t, entry.Labels, dump[name][i].Labels)
			assert.Equal(t, slices.Sorted(maps.Keys(entry.Counters)), slices.Sorted(maps.Keys(dump[name][i].Counters)))
			for _, counter := range entry.Counters {
				assert.True(t, counter.Type > 0 && counter.Priority >= 5 && counter.MetricType != "" && counter.Description != "", "%+v", counter)
			}
		}
	}
	assert.EqualValues(t, 15, dump["AsyncMessenger::Worker-0"][0].Counters["msgr_recv_bytes"])
	assert.Equal(t, map[string]string{"loop": "0"}, dump["loop"][0].Labels)
	assert.Contains(t, config, "pid_file")
}

func TestAnApplicationKeepsItsOwnConfigShow(t *testing.T) {
	d := newDaemon(t)
	own := admin.Command{Prefix: "config show", Run: func(context.Context, admin.Args) (any, error) { return "mine", nil }}
	require.NoError(t, d.server.Register(own))
	assert.JSONEq(t, `"mine"`, d.mustCall("config show", nil))
	assert.ErrorContains(t, d.server.Register(own), "already")
}
