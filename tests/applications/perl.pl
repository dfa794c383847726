#!/usr/bin/perl
# Files, processes, signals, threads and compiled modules.
use strict;
use warnings;
use threads;
use Digest::MD5 'md5_hex';
use Fcntl ':flock';
use POSIX ();
use Test::Simple tests => 10;
use Time::HiRes 'ualarm';

ok md5_hex('abc') eq '900150983cd24fb0d6963f7d28e17f72', 'a compiled module';

open my $file, '+>', 'file' or die $!;
print $file "line $_\n" for 1 .. 1000;
seek $file, -10, 2;
ok <$file> eq "line 1000\n", 'seeking';
ok rename('file', 'renamed') && "@{[glob '*']}" eq 'renamed', 'renaming';
ok !open(my $missing, '<', 'file') && $!{ENOENT}, 'an error';

flock $file, LOCK_EX or die $!;
my $child = open(my $from_child, '-|') // die $!;
if (!$child) {
    open my $again, '<', 'renamed' or die $!;
    syswrite STDOUT, flock($again, LOCK_SH | LOCK_NB) ? 'locked' : 'refused';
    POSIX::_exit(3);
}
ok <$from_child> eq 'refused', 'a lock against a child';
close $from_child;
ok $? == 3 << 8, "the child's status";
ok `echo one | tr a-z A-Z` eq "ONE\n", 'backticks';
ok system('kill -TERM $$') == 15, 'a killed command';

eval {
    local $SIG{ALRM} = sub { die "alarm\n" };
    ualarm 10_000;
    1 while 1;
};
ok $@ eq "alarm\n", 'an alarm ends a loop';

my @threads = map { threads->create(sub { $_[0] ** 2 }, $_) } 1 .. 4;
ok "@{[map { $_->join } @threads]}" eq '1 4 9 16', 'threads';
print "done\n";
