// Package migration begins migrations, and works out their outcome from the reports of both hosts.
//
// The hosts decide where a guest is, and the leader only records their verdict. A timeout or an error is never taken for
// one: the migration is then Unresolved, and keeps its room on both hosts.
package migration
