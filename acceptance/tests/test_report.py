# SPDX-License-Identifier: GPL-2.0
"""Reports that sites have kept can be read and compared."""

import tempfile
import unittest
from pathlib import Path

from ipoib_acceptance.measure import Figure
from ipoib_acceptance.report import Report, SavedRun

SETTING = "datagram, MTU 2044"
KEPT = Path(__file__).with_name("format-1.md")


def load(text):
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(text.encode())
        return SavedRun.load(file.name)


class SavedRuns(unittest.TestCase):
    def test_gain_is_above_one_for_more_throughput_and_for_less_time(self):
        report = Report("test", SavedRun.load(KEPT))
        faster = Figure("TCP, 1 stream", 20, "Gb/s")
        self.assertEqual(report.comparison(SETTING, faster), ["10", "2.00"])
        self.assertEqual(report.comparison(SETTING, Figure("Round trip", 20, "us")), ["30", "1.50"])
        self.assertEqual(report.comparison("connected, MTU 65520", faster), ["-", "-"])

    def test_a_report_is_read_back_whatever_the_kernel_logged(self):
        report = Report("test", None)
        report.add_figures(SETTING, [Figure("Round trip", 12.5, "us")])
        report.add_section("Kernel log", '\n```json\n{"format": 9}\n```\n')
        self.assertEqual(load(report.markdown()).figures, {(SETTING, "Round trip"): 12.5})

    def test_a_report_is_read_after_a_mailer_changed_its_line_ends(self):
        self.assertEqual(load(KEPT.read_text().replace("\n", "\r\n")), SavedRun.load(KEPT))

    def test_other_files_are_refused(self):
        for text in ("", "text", "[]", '{"format": 1}', KEPT.read_text()[:-40]):
            with self.assertRaisesRegex(ValueError, "not a report"):
                load(text)
        with self.assertRaisesRegex(ValueError, "later version"):
            load(KEPT.read_text().replace('"format": 1', '"format": 2'))
