"""Converts trees and gain matrices from other tools into controllers."""
